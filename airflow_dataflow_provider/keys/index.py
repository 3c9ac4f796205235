"""Finds a key's row in a reference. A Polars join would build its hash table again for every batch."""

from __future__ import annotations

import itertools

import numpy as np
import polars as pl
from numpy.typing import NDArray

Rows = NDArray[np.int32]
Codes = NDArray[np.uint64]

MISS = -1
_DENSE_SLOTS_PER_KEY = 8
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


class KeyIndex:
    """An index of key columns that have no nulls. Of rows with the same key, it keeps the first.

    Each key becomes a 64-bit code: itself if it is one integer, else a hash. Codes that lie close together address a
    table directly. Others go through levels of hash tables, each for the codes that collided in the one before, so
    that a whole batch is probed in a few array operations.
    """

    def __init__(self, keys: pl.DataFrame) -> None:
        self._keys = keys
        physical = keys.to_series().to_physical().dtype
        self._is_hashed = keys.width > 1 or not physical.is_integer() or physical in (pl.Int128, pl.UInt128)
        for seed in itertools.count():
            self._seed = seed
            self._codes = self._encode(keys)
            self._build()
            rows = self._probe(self._codes) if self._size < keys.height else np.arange(0, dtype=np.int32)
            self.repeated = np.flatnonzero(rows != np.arange(len(rows)))
            """The rows whose key an earlier row has."""
            if not self._is_hashed or keys[self.repeated].equals(keys[rows[self.repeated]]):
                break  # Else two keys share a hash, and another seed parts them.

    def find(self, keys: pl.DataFrame) -> Rows:
        """For each of these keys its row, or `MISS`."""
        if not self._size:
            return np.full(keys.height, MISS, np.int32)
        rows = self._probe(self._encode(keys))
        if self._is_hashed:
            found = self._keys[np.maximum(rows, 0)]
            for ours, theirs in zip(found, keys, strict=True):
                rows[ours.ne_missing(theirs).to_numpy()] = MISS
        elif keys.to_series().has_nulls():
            rows[keys.to_series().is_null().to_numpy()] = MISS
        return rows

    def _encode(self, keys: pl.DataFrame) -> Codes:
        if self._is_hashed:
            return (keys.hash_rows(self._seed) if keys.width > 1 else keys.to_series().hash(self._seed)).to_numpy()
        numbers = keys.to_series().to_physical()
        numbers = numbers.fill_null(0) if numbers.has_nulls() else numbers
        return numbers.to_numpy().astype(np.int64, copy=False).view(np.uint64)

    def _build(self) -> None:
        codes = self._codes
        # Reversed, because the last write to a slot wins.
        rows = np.arange(len(codes) - 1, -1, -1, dtype=np.int32)
        self._levels: list[Rows] = []
        self._direct: Rows | None = None
        self._size = 0
        if not len(codes):
            return
        lowest, highest = int(codes.view(np.int64).min()), int(codes.view(np.int64).max())
        if highest - lowest < _DENSE_SLOTS_PER_KEY * len(codes):
            self._lowest = np.int64(lowest).view(np.uint64)
            self._direct = np.full(highest - lowest + 2, MISS, np.int32)  # The last slot takes all that is outside.
            self._direct[(codes[::-1] - self._lowest).view(np.int64)] = rows
            self._size = int(np.count_nonzero(self._direct != MISS))
            return
        codes = codes[::-1]
        while len(rows):
            table = np.full(4 << (len(rows) - 1).bit_length(), MISS, np.int32)
            slots = _slots(codes, len(self._levels), table)
            table[slots] = rows
            self._levels.append(table)
            winners = table.take(slots)
            lost = np.flatnonzero(winners != rows)
            self._size += len(rows) - len(lost)
            collided = lost[self._codes.take(winners[lost]) != codes[lost]]
            rows, codes = rows[collided], codes[collided]

    def _probe(self, codes: Codes, level: int = 0) -> Rows:
        if self._direct is not None:
            return self._direct.take(np.minimum(codes - self._lowest, np.uint64(len(self._direct) - 1)).view(np.int64))
        table = self._levels[level]
        rows = table.take(_slots(codes, level, table))
        collided = np.flatnonzero((rows != MISS) & (self._codes.take(rows) != codes))
        deeper = len(collided) and level + 1 < len(self._levels)
        rows[collided] = self._probe(codes[collided], level + 1) if deeper else MISS
        return rows


def _slots(codes: Codes, level: int, table: Rows) -> NDArray[np.int64]:
    """The top bits of a product, with another odd multiplier at each level."""
    slots = codes * np.uint64(pow(_GOLDEN_RATIO, level + 1, 2**64))
    slots >>= np.uint64(65 - len(table).bit_length())
    return slots.view(np.int64)
