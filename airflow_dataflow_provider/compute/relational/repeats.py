"""Cuts rows that are picked many times over into batches. Picking a row copies its lists, and shares its text."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from airflow_dataflow_provider.compute.relational.memory import MemoryBudget

_VALUE_BYTES = 16
_MAX_SKEW = 2


class RowSizes:
    """What it costs to pick rows of a frame. The average will not do, since the largest row may be the commonest."""

    def __init__(self, frame: pl.DataFrame) -> None:
        counts = [_count_values(pl.nth(index), dtype) for index, dtype in enumerate(frame.dtypes) if dtype.is_nested()]
        self._values: NDArray[np.int64] | None = None
        if varying := [count for count in counts if isinstance(count, pl.Expr)]:
            values = frame.select(pl.sum_horizontal(varying)).to_series().to_numpy()
            if len(values) and values.max() > _MAX_SKEW * values.mean():
                self._values = np.append(values, 0)  # The last is for a miss.

    def of(self, rows: NDArray[np.integer]) -> NDArray[np.int64] | int:
        """The bytes in the lists of each of these rows, or 0 if all rows are near enough to the average."""
        return 0 if self._values is None else self._values[rows] * _VALUE_BYTES


def cuts(count: int, step: int, sizes: NDArray[np.int64] | int, budget: MemoryBudget) -> Iterator[slice]:
    """Cut `count` rows into batches of up to `step`, and shorter ones where their `sizes` fill a batch."""
    ends = None if isinstance(sizes, int) else sizes.cumsum()
    start = 0
    while start < count:
        end = start + step
        if ends is not None:
            end = min(end, int(ends.searchsorted(ends[start] + budget.batch_bytes, "right")))
        yield slice(start, end)
        start = end


def _count_values(column: pl.Expr, dtype: object) -> pl.Expr | int:
    """How many values each row has, at any depth. It is a number if all have the same."""
    if isinstance(dtype, pl.Struct):
        return sum(_count_values(column.struct[index], field.dtype) for index, field in enumerate(dtype.fields))
    if isinstance(dtype, pl.Map):
        return _count_values(column.to_physical(), pl.List(pl.Struct({"key": dtype.key, "value": dtype.value})))
    if not isinstance(dtype, pl.List | pl.Array):
        return 1
    inner = _count_values(pl.element(), dtype.inner)
    if isinstance(inner, int):
        length = dtype.size if isinstance(dtype, pl.Array) else column.list.len().fill_null(0).cast(pl.Int64)
        return length * inner + 1
    lists = column.arr.to_list() if isinstance(dtype, pl.Array) else column
    return lists.list.eval(inner).list.sum().fill_null(0) + 1
