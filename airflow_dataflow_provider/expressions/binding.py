"""Row expressions once the schema is known."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from airflow_dataflow_provider.engine import ColumnError, InvalidFlow, require_columns
from airflow_dataflow_provider.expressions.arithmetic import exact
from airflow_dataflow_provider.expressions.checks import row_fault


def bind_value(expr: pl.Expr, schema: pl.Schema) -> pl.Expr:
    """`expr` with exact arithmetic, once it is sure to give each row one value from that row alone."""
    require_columns(schema, expr.meta.root_names())
    if fault := row_fault(expr, schema):
        raise InvalidFlow(fault)
    return exact(expr, schema)


def bind_condition(expr: pl.Expr, schema: pl.Schema) -> pl.Expr:
    """Like `bind_value`, for an expression that must be true, false or null."""
    bound = bind_value(expr, schema)
    dtype = pl.dtype_of(bound).collect_dtype(schema)
    if dtype == pl.Null:
        return bound.cast(pl.Boolean)
    if dtype != pl.Boolean:
        raise ColumnError(f"the condition {expr} is {dtype}, not true or false. Compare it with a value.")
    return bound


def evaluate(batch: pl.DataFrame, bound: Sequence[pl.Expr]) -> list[pl.Series]:
    """Each bound expression's values, one a row, also where it is a constant."""
    columns = batch.select(expr.alias(str(place)) for place, expr in enumerate(bound)).get_columns()
    return [each if len(each) == batch.height else each.new_from_index(0, batch.height) for each in columns]
