"""Finds the version of a key that was in force at a moment. `join_asof` would need every batch sorted."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from airflow_dataflow_provider.compute.relational.index import MISS, KeyIndex, Rows
from airflow_dataflow_provider.engine import ColumnError, DataflowError

_EARLIEST, _LATEST = -(2**63), 2**63 - 1
_NANOSECONDS = {"day": 86_400 * 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class VersionIndex:
    """An index of versions, each with a key and an interval `[start, end)`. A null start or end is open.

    The versions are kept in order of key and start, so a moment is found by a binary search among those of its key.
    """

    def __init__(self, keys: pl.DataFrame, starts: pl.Series, ends: pl.Series, moments: pl.Series) -> None:
        """`moments` shows the name and type of what will be looked up."""
        _check_types([moments, starts, ends])
        self._keys = KeyIndex(keys)
        self._unit = min((_unit(each) for each in (starts, ends) if each.dtype != pl.Null), default=1)
        versions = pl.DataFrame(
            {
                "key": self._keys.find(keys),
                "start": self._counts(starts, _EARLIEST),
                "end": self._counts(ends, _LATEST),
            }
        )
        versions = versions.with_row_index("row").filter(pl.col("key") != MISS, pl.col("start") != pl.col("end"))
        rows, key, start, end = (each.to_numpy() for each in versions.sort("key", "start"))

        def describe(position: int) -> str:
            row = int(rows[position])
            return f"{keys.row(row, named=True)} from {starts[row]} to {ends[row]}"

        if len(backwards := np.flatnonzero(end < start)):
            raise DataflowError(
                f"a version in its reference ends before it starts. Correct it, or the order of between=: "
                f"{starts.name!r} is taken as the start.",
                f"The version: {describe(backwards[0])}",
            )
        if len(overlaps := np.flatnonzero((key[1:] == key[:-1]) & (start[1:] < end[:-1]))):
            raise DataflowError(
                "two versions of a key overlap in its reference. Each must end no later than the next one starts.",
                f"The versions: {describe(overlaps[0])}, and {describe(overlaps[0] + 1)}",
            )
        # Each array has one more entry, at which `MISS` points: a key with no version, and a version with no moment.
        counts = np.bincount(key, minlength=keys.height + 1).astype(np.int32)
        self._spans = np.stack([counts.cumsum(dtype=np.int32) - counts, counts], axis=1)
        self._spans[counts == 0, 0] = len(rows)
        self._rows = np.append(rows.astype(np.int32), np.int32(MISS))
        self._starts, self._ends = np.append(start, _LATEST), np.append(end, _EARLIEST)

    def find(self, keys: pl.DataFrame, moments: pl.Series) -> Rows:
        """For each of these keys the row of the version that covers its moment, or `MISS`."""
        times = np.minimum(self._counts(moments, 0), _LATEST - 1)  # An open end covers the latest moment too.
        first, counts = self._spans.take(self._keys.find(keys), axis=0).T
        positions = first.astype(np.intp)
        several = np.flatnonzero(counts > 1)
        positions[several] = self._search(positions[several], counts[several], times[several])
        is_covered = (self._starts.take(positions) <= times) & (times < self._ends.take(positions))
        if moments.has_nulls():
            is_covered &= moments.is_not_null().to_numpy()
        return np.where(is_covered, self._rows.take(positions), np.int32(MISS))

    def _search(self, positions: NDArray[np.intp], counts: Rows, times: NDArray[np.int64]) -> NDArray[np.intp]:
        """Among `counts` versions from each position, the last that starts by its time, or else the first."""
        for _ in range(int(counts.max(initial=1) - 1).bit_length()):
            half = counts >> 1
            positions += half * (self._starts.take(positions + half) <= times)
            counts = counts - half
        return positions

    def _counts(self, values: pl.Series, null: int) -> NDArray[np.int64]:
        """In the unit of the intervals. Rounding a finer moment down never takes it across a start or an end."""
        counts = values.cast(pl.Int64).fill_null(0).to_numpy()
        if (unit := _unit(values)) < self._unit:
            counts = counts // (self._unit // unit)
        elif unit > self._unit:
            factor = unit // self._unit
            limit = _LATEST // factor  # Nanoseconds end in 2262, and "9999-12-31" is a common end.
            counts = np.select([counts > limit, counts < -limit], [_LATEST, _EARLIEST], counts * factor)
        return np.where(values.is_null().to_numpy(), null, counts) if values.has_nulls() else counts


def _unit(values: pl.Series) -> int:
    return _NANOSECONDS["day" if values.dtype == pl.Date else getattr(values.dtype, "time_unit", "ns")]


def _check_types(columns: list[pl.Series]) -> None:
    typed = [each for each in columns if each.dtype != pl.Null]
    for each in typed:
        if not (each.dtype.is_integer() or each.dtype in (pl.Date, pl.Datetime)):
            raise ColumnError(
                f"as_of= and between= take dates, times with a date or whole numbers, but {each.name!r} is "
                f"{each.dtype}. Convert it first, with DataConversion."
            )
        if _kind(each) != _kind(typed[0]):
            raise ColumnError(
                f"{typed[0].name!r} is {typed[0].dtype} and {each.name!r} is {each.dtype}, which cannot be compared "
                "without a guess. Convert one of them first: DataConversion can give a date or time its zone."
            )


def _kind(values: pl.Series) -> tuple[bool, bool]:
    return values.dtype.is_integer(), bool(getattr(values.dtype, "time_zone", None))
