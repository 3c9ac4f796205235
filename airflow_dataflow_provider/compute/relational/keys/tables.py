"""Tables from 64-bit codes to their places in an array, built and probed in a few array operations."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int32]
Codes = NDArray[np.uint64]

MISS = -1
_DENSE_SLOTS_PER_CODE = 8
_CACHED_SLOTS = 2**16
"""A table this small is made sparser, so that fewer codes need the next."""
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_EMPTY = np.uint64(2**64 - 1)


def table_of(codes: Codes) -> DirectTable | HashTable:
    """Its `find` gives each code's first place, or `MISS`; its `firsts` is that for the codes that it was given."""
    signed = codes.view(np.int64)
    lowest, highest = (int(signed.min()), int(signed.max())) if len(codes) else (0, 0)
    is_dense = highest - lowest <= _DENSE_SLOTS_PER_CODE * len(codes)
    return DirectTable(codes, lowest, highest) if is_dense else HashTable(codes)


class DirectTable:
    """For codes that lie close together."""

    def __init__(self, codes: Codes, lowest: int, highest: int) -> None:
        self._before = np.uint64((lowest - 1) % 2**64)
        self._places = np.full(highest - lowest + 3, MISS, np.int32)  # The two ends take all that is outside.
        slots = (codes - self._before).view(np.int64)
        self._places[slots[::-1]] = np.arange(len(codes), dtype=np.int32)[::-1]  # The last write to a slot wins.
        self.firsts = self._places.take(slots)

    def find(self, codes: Codes) -> Rows:
        return self._places.take((codes - self._before).view(np.int64), mode="clip")


class HashTable:
    """A code times an odd number is as unique as the code. The top bits of that product are its slot, which holds
    the other bits and then the place. So one read from memory both finds a code and proves it.

    The codes that lose their slot to another go into a smaller table, with another odd number.
    """

    def __init__(self, codes: Codes, level: int = 1) -> None:
        self._count = len(codes)
        self._factor = np.uint64(pow(_GOLDEN_RATIO, level, 2**64))
        self._bits = np.uint64(max(2 * len(codes), min(16 * len(codes), _CACHED_SLOTS)).bit_length())
        self._entries = np.full(1 << int(self._bits), _EMPTY)
        self._scratch = np.empty((3, 0), np.uint64)
        slots, rest, entries = self._split(codes)
        self._entries[slots[::-1]] = np.bitwise_or(rest, np.arange(len(codes), dtype=np.uint64), entries)[::-1]
        self.firsts, losers = self._read(slots, rest, entries)
        self._scratch = np.empty((3, 0), np.uint64)
        self._next = HashTable(codes[losers], level + 1) if len(losers) else None
        self._losers = np.append(losers, MISS).astype(np.int32)
        if self._next is not None:
            self.firsts[losers] = losers[self._next.firsts]

    def find(self, codes: Codes) -> Rows:
        places, losers = self._read(*self._split(codes))
        if self._next is not None and len(losers):
            places[losers] = self._losers[self._next.find(codes[losers])]
        return places

    def _split(self, codes: Codes) -> tuple[NDArray[np.int64], Codes, Codes]:
        """Their slots, their other bits, and room for their entries: reused, as fresh memory doubles the time."""
        if self._scratch.shape[1] < len(codes):
            self._scratch = np.empty((3, len(codes)), np.uint64)
        slots, rest, entries = self._scratch[:, : len(codes)]
        np.multiply(codes, self._factor, rest)
        np.right_shift(rest, np.uint64(64) - self._bits, slots)
        rest <<= self._bits
        return slots.view(np.int64), rest, entries

    def _read(self, slots: NDArray[np.int64], rest: Codes, entries: Codes) -> tuple[Rows, NDArray[np.intp]]:
        """The places that this table has, and which of the codes found another in their slot."""
        self._entries.take(slots, mode="clip", out=entries)
        rest ^= entries
        others = np.flatnonzero(rest >= self._count)
        places = rest.astype(np.int32)
        places[others] = MISS
        return places, others[entries[others] != _EMPTY]
