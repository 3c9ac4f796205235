"""Row expressions once the schema is known."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from airflow_dataflow_provider.compute.expressions.arithmetic import Exact, explained
from airflow_dataflow_provider.compute.expressions.checks import row_fault
from airflow_dataflow_provider.compute.expressions.tree import Columns, with_constants_blanked
from airflow_dataflow_provider.compute.expressions.untyped import with_types
from airflow_dataflow_provider.engine import ColumnError, InvalidFlow, require_columns


def exact_value(expr: pl.Expr, schema: pl.Schema) -> Exact:
    """`expr` with exact arithmetic, once it is sure to give each row one value from that row alone."""
    columns = _columns_read(expr, schema)
    expr = with_types(expr, columns)
    if (fault := row_fault(expr, columns)) and row_fault(with_constants_blanked(expr), columns):
        raise InvalidFlow(fault)
    return Exact(expr, columns)


def exact_condition(expr: pl.Expr, schema: pl.Schema) -> Exact:
    """Like `exact_value`, for an expression that must be true, false or null."""
    bound = exact_value(expr, schema)
    dtype = pl.dtype_of(bound.checked).collect_dtype(_columns_read(expr, schema))
    if dtype == pl.Null:
        return bound.then(lambda nulls: nulls.cast(pl.Boolean))
    if dtype != pl.Boolean:
        raise ColumnError(f"the condition {expr} is {dtype}, not true or false. Compare it with a value.")
    return bound


def _columns_read(expr: pl.Expr, schema: pl.Schema) -> Columns:
    """As little of the schema as `expr` needs, since every question to Polars converts all that it is given."""
    names = expr.meta.root_names()
    require_columns(schema, names)
    if not expr.meta.has_multiple_outputs():
        return {name: schema[name] for name in names}
    count = pl.LazyFrame(schema=schema).select(expr).collect_schema().len()
    if count != 1:
        raise ColumnError(f"{expr} stands for {count} columns, where one is needed. Name each with its own pl.col.")
    return schema


def evaluate(batch: pl.DataFrame, bound: Sequence[Exact]) -> list[pl.Series]:
    """Each bound expression's values, one a row, also where it is a constant."""
    try:
        columns = batch.select(each.on(batch).alias(str(place)) for place, each in enumerate(bound)).get_columns()
    except pl.exceptions.PolarsError as error:
        raise explained(error) from None
    return [each if len(each) == batch.height else each.new_from_index(0, batch.height) for each in columns]
