"""Where a block's quotes, delimiters and line ends are, as one bit a byte.

Whole-block arithmetic on these proves, for a small part of the cost of parsing, that Polars will read the block right.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from airflow_dataflow_provider.formats.csv.dialect import Dialect

Bits = NDArray[np.uint64]

_PIECE_BYTES = 2**19
"""A comparison's result this small stays in the processor's cache."""


class Marks:
    """`data` starts with a line feed, which stands for the end of the record before."""

    def __init__(self, data: bytes, dialect: Dialect) -> None:
        self._data = data
        self._dialect = dialect
        self._quotes = self._find(dialect.quote) if dialect.quote and dialect.quote.encode() in data else None
        self._quoted = None if self._quotes is None else _odd_so_far(self._quotes)
        self._returns = self._unquoted("\r") if b"\r" in data else None

    @cached_property
    def is_strict(self) -> bool:
        """Whether quotes stand only around whole fields, and each CR outside them is followed by LF."""
        if self._returns is not None and (_next(self._returns) & ~self._line_ends).any():
            return False
        if self._quotes is None or self._quoted is None:
            return True
        edges = self._delimiters | self._line_ends | self._quotes
        if (self._quotes & self._quoted & ~_next(edges)).any():
            return False
        if self._returns is not None:
            edges |= self._returns
        return not (_next(self._quotes & ~self._quoted) & ~edges).any()

    def is_quoted(self, offsets: list[int]) -> bool:
        """Whether any of these bytes is between quotes."""
        return self._quoted is not None and any(int(self._quoted[at // 64]) >> at % 64 & 1 for at in offsets)

    @property
    def delimiter_count(self) -> int:
        return _count(self._delimiters)

    @property
    def wrapping_bytes(self) -> int:
        """How many quotes and CRs are no part of any value."""
        count = 0 if self._returns is None else _count(self._returns)
        if self._quotes is not None and self._quoted is not None:
            count += _count(self._quotes & ~(self._quoted & _next(self._quotes)))  # "" stands for one quote.
        return count

    @cached_property
    def record_bounds(self) -> NDArray[np.intp]:
        """The offset at which each record starts, and at which the last one ends."""
        return np.flatnonzero(np.unpackbits(self._line_ends.view(np.uint8), bitorder="little").view(bool)) + 1

    def delimiters_by_record(self) -> NDArray[np.int64]:
        words, bits = np.divmod(self.record_bounds - 1, 64)
        through_word = np.bitwise_count(self._delimiters).cumsum(dtype=np.int64)[words]
        return np.diff(through_word - np.bitwise_count(self._delimiters[words] >> bits.astype(np.uint64)))

    @cached_property
    def _delimiters(self) -> Bits:
        return self._unquoted(self._dialect.delimiter)

    @cached_property
    def _line_ends(self) -> Bits:
        return self._unquoted("\n")

    def _unquoted(self, mark: str) -> Bits:
        return self._find(mark) if self._quoted is None else self._find(mark) & ~self._quoted

    def _find(self, mark: str) -> Bits:
        data = np.frombuffer(self._data, np.uint8)
        pieces = [
            np.packbits(data[start : start + _PIECE_BYTES] == ord(mark), bitorder="little")
            for start in range(0, len(data), _PIECE_BYTES)
        ]
        return np.concatenate([*pieces, np.zeros(8 - len(pieces[-1]) % 8, np.uint8)]).view("<u8")


def _odd_so_far(bits: Bits) -> Bits:
    """Set from each opening quote up to, but not at, the one that closes it."""
    odd = bits.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        odd ^= odd << shift
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> 63)
    return odd


def _next(bits: Bits) -> Bits:
    """Set at the byte after each that is set."""
    moved = bits << 1
    moved[1:] |= bits[:-1] >> 63
    return moved


def _count(bits: Bits) -> int:
    return int(np.bitwise_count(bits).sum())
