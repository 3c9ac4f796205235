"""The right side of a join while it fits in memory."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from airflow_dataflow_provider.keys import JoinLayout, columns_of
from airflow_dataflow_provider.keys.index import MISS, KeyIndex, Rows
from airflow_dataflow_provider.spilling.room import Room


class RightRows:
    """Indexed once, and matched with any number of left batches. However many pairs a batch makes, they come in
    batches. Its keys have no nulls."""

    def __init__(self, rows: pl.DataFrame, layout: JoinLayout, room: Room) -> None:
        self._rows = rows = rows.rechunk()
        self._layout = layout
        self._room = room
        self._values = columns_of(rows, [name for name in rows.columns if name not in layout.keys])
        self._index = KeyIndex(self._keys(rows))
        self._used = np.zeros(rows.height + 1, np.bool_)  # By each key's first row. The last slot takes the misses.
        self._firsts: Rows | None = None
        if len(self._index.repeated) and layout.how not in ("semi", "anti"):
            self._firsts = self._index.find(self._keys(rows))
            self._by_key = pl.Series(self._firsts).arg_sort().to_numpy()
            self._counts = np.bincount(self._firsts, minlength=rows.height)
            self._starts = self._counts.cumsum() - self._counts

    def find(self, left: pl.DataFrame) -> Rows:
        """For each left row, the first right row with its key, or `MISS`."""
        return self._index.find(self._keys(left))

    def pairs(self, left: pl.DataFrame, found: Rows) -> Iterator[pl.DataFrame]:
        if self._layout.how in ("right", "full"):
            self._used[found] = True
        if not (hit := found != MISS).all():
            left, found = left.filter(pl.Series(hit)), found[hit]
        step = self._room.batch_rows(left, self._values)
        if self._firsts is None:
            for start in range(0, left.height, step):
                yield self._beside(left.slice(start, step), found[start : start + step])
        elif left.height:
            yield from self._repeated_pairs(left.rechunk(), found, step)

    def unused(self) -> pl.DataFrame:
        """The rows that were in no pair."""
        used = self._used[:-1] if self._firsts is None else self._used[self._firsts]
        return self._rows.filter(pl.Series(~used))

    def _repeated_pairs(self, left: pl.DataFrame, found: Rows, step: int) -> Iterator[pl.DataFrame]:
        """Number all the pairs, and make them `step` at a time."""
        ends = self._counts[found].cumsum()
        starts = ends - self._counts[found]
        for start in range(0, int(ends[-1]), step):
            end = min(start + step, int(ends[-1]))
            first, last = np.searchsorted(ends, [start, end - 1], "right")
            rows = np.arange(first, last + 1)
            rows = rows.repeat(np.minimum(ends[rows], end) - np.maximum(starts[rows], start))
            nth_match = np.arange(start, end) - starts[rows]
            yield self._beside(left[_indices(rows)], self._by_key[self._starts[found[rows]] + nth_match])

    def _beside(self, left: pl.DataFrame, right_rows: NDArray[np.integer]) -> pl.DataFrame:
        return left.hstack(self._values[_indices(right_rows)]) if self._values.width else left

    def _keys(self, rows: pl.DataFrame) -> pl.DataFrame:
        """In a cross join, every row has the same key."""
        keys = self._layout.keys
        return columns_of(rows, keys) if keys else pl.DataFrame({"key": np.zeros(rows.height, np.int8)})


def _indices(rows: NDArray[np.integer]) -> pl.Series:
    return pl.Series(rows.astype(np.uint32, copy=False))
