"""The right side of a join while it fits in memory."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from airflow_dataflow_provider.compute.relational.keys import JoinLayout, columns_of
from airflow_dataflow_provider.compute.relational.keys.index import KeyIndex, kept, picked
from airflow_dataflow_provider.compute.relational.keys.tables import MISS, Rows
from airflow_dataflow_provider.compute.relational.spilling.room import Room


class RightRows:
    """Indexed once, and joined with any number of left batches."""

    def __init__(self, rows: pl.DataFrame, layout: JoinLayout, room: Room) -> None:
        self._rows = rows = rows.rechunk()
        self._layout = layout
        self._room = room
        self._values = columns_of(rows, layout.added)
        self._step = room.batch_rows(self._values)
        self._index = index = KeyIndex(self._keys(rows))
        self._used = np.zeros(rows.height + 1, np.bool_)  # By each key's first row. The last slot takes the misses.
        if len(index.repeated) and layout.how not in ("semi", "anti"):
            firsts = np.arange(rows.height + 1, dtype=np.int32)
            firsts[index.repeated] = index.originals
            self._by_key = pl.Series(firsts).arg_sort().to_numpy().astype(np.int32)
            self._by_key[-1] = MISS
            self._counts = np.bincount(firsts)
            self._starts = self._counts.cumsum() - self._counts

    def joined(self, left: pl.DataFrame, *, in_runs: bool = False) -> Iterator[pl.DataFrame]:
        """The output for these left rows, in their order. However many pairs they make, they come in batches.

        The right rows that they match count as used from the moment of the call.
        """
        layout, keys = self._layout, self._keys(left)
        found = self._index.find_runs(keys) if in_runs else self._index.find(keys)
        if layout.how in ("semi", "anti"):
            return iter([kept(left, found == MISS if layout.how == "anti" else found != MISS)])
        if layout.keeps_right:
            self._used[found] = True
        if not layout.keeps_left and not (hit := found != MISS).all():
            left, found = kept(left, hit), found[hit]
        if len(self._index.repeated) and left.height:
            return self._repeated_pairs(left.rechunk(), found)
        cuts = (slice(start, start + self._step) for start in range(0, len(found), self._step))
        return (self._beside(left[cut], found[cut]) for cut in cuts)

    def unused(self) -> pl.DataFrame:
        """The rows that were in no pair, if the join keeps such rows."""
        if not self._layout.keeps_right:
            return self._layout.empty
        self._used[self._index.repeated] = self._used[self._index.originals]
        return self._layout.padded(kept(self._rows, ~self._used[:-1]))

    def _repeated_pairs(self, left: pl.DataFrame, found: Rows) -> Iterator[pl.DataFrame]:
        """Number all the pairs, and make them a batch at a time."""
        step = self._room.batch_rows(left, self._values)
        ends = self._counts[found].cumsum()
        starts = ends - self._counts[found]
        for start in range(0, int(ends[-1]), step):
            end = min(start + step, int(ends[-1]))
            first, last = np.searchsorted(ends, [start, end - 1], "right")
            rows = np.arange(first, last + 1)
            rows = rows.repeat(np.minimum(ends[rows], end) - np.maximum(starts[rows], start))
            nth_match = np.arange(start, end) - starts[rows]
            yield self._beside(picked(left, rows), self._by_key[self._starts[found[rows]] + nth_match])

    def _beside(self, left: pl.DataFrame, right_rows: NDArray[np.integer]) -> pl.DataFrame:
        return pl.concat([left, picked(self._values, right_rows)], how="horizontal") if self._values.width else left

    def _keys(self, rows: pl.DataFrame) -> pl.DataFrame:
        """In a cross join, every row has the same key."""
        keys = self._layout.keys
        return columns_of(rows, keys) if keys else pl.DataFrame({"key": np.zeros(rows.height, np.int8)})
