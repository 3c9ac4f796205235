"""Rewrites arithmetic on times and durations, which are 64-bit counts of their unit, so that it cannot wrap."""

from __future__ import annotations

import polars as pl

from airflow_dataflow_provider.compute.expressions import tree
from airflow_dataflow_provider.compute.expressions.integers import Integers
from airflow_dataflow_provider.compute.expressions.operations import Operation

_A_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_IN_THE_PARTS_OF_A_DURATION = (7 * 86_400, 86_400, 3_600, 60, 1, 1e-3, 1e-6, 1e-9)


def rewrite_times(operation: Operation) -> None:
    name, result = operation.name, operation.typer(operation.node)
    # Only nanoseconds run out at real dates, in the year 2262.
    unit = getattr(result, "time_unit", None)
    if unit is None or (unit != "ns" and name in ("Plus", "Minus", "Diff", "OffsetBy")):
        return
    if name == "Duration":
        parts = zip(operation.operands, _SECONDS_IN_THE_PARTS_OF_A_DURATION, strict=True)
        seconds = pl.sum_horizontal(tree.to_expr(part).cast(pl.Float64) * size for part, size in parts)
        operation.require(tree.to_node((seconds * _A_SECOND[unit]).cast(pl.Int128).cast(pl.Int64)))
    elif name == "OffsetBy":
        time = operation.operands[0]
        coarse = tree.replaced(operation.node, time, tree.to_expr(time).dt.cast_time_unit("us"))
        operation.require(tree.cast(coarse, result))
    elif all(dtype.is_integer() or getattr(dtype, "time_unit", None) == unit for dtype in operation.dtypes):
        operation.cast_operands(pl.Int64())
        Integers(checked=True).plain(operation)
        operation.cast_result(result)
    elif name == "Multiply" and any(dtype.is_float() for dtype in operation.dtypes):  # Polars would give null.
        left, right = (tree.to_expr(each).to_physical().cast(pl.Float64) for each in operation.operands)
        operation.require(tree.to_node((left * right).cast(pl.Int128).cast(pl.Int64)))
    elif unit == "ns" and pl.Date in operation.dtypes:  # Polars' own cast gives null.
        operation.cast_operand(operation.dtypes.index(pl.Date()), pl.Datetime(unit))
        rewrite_times(operation)
