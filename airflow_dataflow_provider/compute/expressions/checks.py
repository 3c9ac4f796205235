"""What can be refused as soon as a component is built."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping

import polars as pl

from airflow_dataflow_provider.engine import InvalidFlow, template_in

_ONLY_A_SCHEMA_DECIDES = re.compile(r"is_in|replace|Series")


def expression(value: object, where: str) -> pl.Expr:
    """`value`, if it is an expression. `where` names the component and its argument."""
    if isinstance(value, pl.Expr):
        if template := template_in(str(value)):
            raise InvalidFlow(
                f"{where} holds the template {template}, but expressions are not templated. "
                "Build the flow in a function, with @task.dataflow, which takes the run's values as arguments. "
                'For that very text, join two parts: pl.lit("{") + "{ ...".'
            )
        return value
    if isinstance(value, str):
        raise InvalidFlow(
            f"{where} is the plain text {value!r}, where a Polars expression is needed. Write pl.col({value!r}) "
            f"for a column, pl.lit({value!r}) for a constant, or pl.sql_expr({value!r}) for SQL."
        )
    fix = "For a Python function, use RowTransformation." if callable(value) else "For a constant, use pl.lit(...)."
    raise InvalidFlow(f"{where} is a {type(value).__name__}, where a Polars expression is needed. {fix}")


def row_expression(value: object, where: str) -> pl.Expr:
    """Like `expression`, and refuses one that is already known to look beyond its own row."""
    expr = expression(value, where)
    with contextlib.suppress(pl.exceptions.PolarsError):  # Some say nothing without a schema.
        if (fault := row_fault(expr)) and not _ONLY_A_SCHEMA_DECIDES.search(str(expr)):
            raise InvalidFlow(f"{where}: {fault}")
    return expr


def named_expressions(
    values: object, where: str, check: Callable[[object, str], pl.Expr] = row_expression
) -> dict[str, pl.Expr]:
    """A `{name: expression}` argument, each one passed through `check`."""
    if not isinstance(values, Mapping) or not values or not all(isinstance(name, str) for name in values):
        raise InvalidFlow(f'{where} takes a dict of names and expressions, such as {{"big": pl.col("size") > 9}}.')
    return {name: check(value, f"{where}: {name!r}") for name, value in values.items()}


def row_fault(expr: pl.Expr, schema: Mapping[str, pl.DataType] | None = None) -> str | None:
    """Why `expr` cannot be worked out one row at a time, with what to use instead."""
    meta = expr.meta
    if not meta.is_row_separable(schema=schema):
        if re.search(r"[=<>] \(null\)", str(expr)):
            return f"{expr} compares with None, which is never true. Use is_null() or is_not_null()."
        if ".strptime(" in str(expr):
            hint = " A date or time parsed with no format takes it from the batch: give one, or use DataConversion."
        elif ".python_udf(" in str(expr):
            hint = " For map_batches, pass is_elementwise=True or use BatchTransformation."
        else:
            hint = ""
        return (
            f"{expr} looks at other rows, so its value would depend on the batch.{hint} "
            "Use Aggregate for totals, or BlockTransformation for windows, ranks, shifts and running totals."
        )
    if not (meta.is_length_preserving(schema=schema) or meta.is_scalar(schema=schema)):
        return (
            f"{expr} changes the number of rows. "
            "Use Filter to drop rows, or RowMultiplication, Unpivot or BlockTransformation to make more."
        )
    return None
