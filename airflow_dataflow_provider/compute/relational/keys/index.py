"""Finds a key's row in a reference. A Polars join would build its hash table again for every batch."""

from __future__ import annotations

import functools
import itertools
import operator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from airflow_dataflow_provider.compute.relational.keys.tables import MISS, Codes, Rows, table_of


class KeyIndex:
    """An index of key columns. Of rows with the same key, it keeps the first. A key with a null matches nothing.

    Each key becomes a 64-bit code: itself if it is one integer, else a hash, whose matches are then compared.
    """

    def __init__(self, keys: pl.DataFrame) -> None:
        physical = _physical(keys).dtype
        self._is_hashed = keys.width > 1 or not physical.is_integer() or physical in (pl.Int128, pl.UInt128)
        whole = _without_nulls(keys)
        self._keys = keys.rechunk() if whole is None else picked(keys, whole)
        self._rows = None if whole is None else np.append(whole, np.int32(MISS))
        for seed in itertools.count():
            self._seed = seed
            self._table = table_of(self._encode(self._keys))
            later = np.flatnonzero(self._table.firsts != np.arange(self._keys.height, dtype=np.int32))
            firsts = self._table.firsts[later]
            if not self._is_hashed or picked(self._keys, later).equals(picked(self._keys, firsts)):
                break  # Else two keys share a hash, and another seed parts them.
        self.repeated = later if whole is None else whole[later]
        """The rows whose key an earlier row has."""
        self.originals = firsts if whole is None else whole[firsts]
        """For each of those, the first row with its key."""

    def find(self, keys: pl.DataFrame) -> Rows:
        """For each of these keys its row, or `MISS`."""
        if (whole := _without_nulls(keys)) is not None:
            rows = np.full(keys.height, MISS, np.int32)
            rows[whole] = self.find(picked(keys, whole))
            return rows
        rows = self._table.find(self._encode(keys))
        if self._is_hashed:
            for ours, theirs in zip(picked(self._keys, rows), keys, strict=True):
                if not (same := ours.eq_missing(theirs)).all():
                    rows[~same.to_numpy()] = MISS
        return rows if self._rows is None else self._rows[rows]

    def find_runs(self, keys: pl.DataFrame) -> Rows:
        """As `find`, but quicker where equal keys stand together."""
        runs = (keys.to_struct() if keys.width > 1 else keys.to_series()).rle().struct.unnest()
        distinct = runs["value"].struct.unnest() if keys.width > 1 else runs["value"].to_frame()
        return self.find(distinct).repeat(runs["len"].to_numpy())

    def _encode(self, keys: pl.DataFrame) -> Codes:
        if self._is_hashed:
            return (keys.hash_rows(self._seed) if keys.width > 1 else keys.to_series().hash(self._seed)).to_numpy()
        return _physical(keys).to_numpy().astype(np.int64, copy=False).view(np.uint64)


def picked(frame: pl.DataFrame, rows: NDArray[np.integer]) -> pl.DataFrame:
    """These rows of it, with nulls for a `MISS`."""
    rows = rows.astype(np.int32, copy=False)
    places = pl.Series(rows.view(np.uint32))
    return frame[places.set(pl.Series(rows == MISS), None) if rows.min(initial=0) == MISS else places]


def kept(frame: pl.DataFrame, mask: NDArray[np.bool_]) -> pl.DataFrame:
    """As `filter`, which takes twice as long on many columns."""
    return frame if mask.all() else picked(frame, np.flatnonzero(mask))


def _physical(keys: pl.DataFrame) -> pl.Series:
    key = keys.to_series()
    return key if key.dtype.is_integer() else key.to_physical()  # It is a query, even where it changes nothing.


def _without_nulls(keys: pl.DataFrame) -> Rows | None:
    """The rows that have no null, unless that is all of them."""
    masks = [key.is_not_null() for key in keys if key.has_nulls()]
    return functools.reduce(operator.and_, masks).arg_true().to_numpy().view(np.int32) if masks else None
