"""Users' expressions: checked when a component is built, and bound to the columns when its first batch arrives."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import polars as pl

from airflow_dataflow_provider.compute.expressions import tree
from airflow_dataflow_provider.compute.expressions.arithmetic import Exact, prepared
from airflow_dataflow_provider.engine import (
    ALL_COLUMNS,
    ColumnError,
    InvalidFlow,
    require_columns,
    run_values,
    template_in,
)

_ONLY_A_SCHEMA_DECIDES = re.compile(r"is_in|replace|Series")


def expression(value: object, where: str) -> pl.Expr:
    """`value`, if it is an expression. `where` names the component and its argument."""
    if isinstance(value, pl.Expr):
        if template := template_in(str(value)):
            raise InvalidFlow(
                f"{where} holds the template {template}, but text in an expression is not rendered. "
                'Write templated("{{ ... }}") in its place. '
                'For that very text, join two parts: pl.lit("{") + "{ ...".'
            )
        # `list.filter` calls its element the column "", which rewriting corrects.
        return tree.rewrite(value, {}) if "" in value.meta.root_names() else value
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
        if (fault := _row_fault(expr)) and not _ONLY_A_SCHEMA_DECIDES.search(str(expr)):
            raise InvalidFlow(f"{where}: {fault}")
    return expr


def named_expressions(
    values: object, where: str, check: Callable[[object, str], pl.Expr] = row_expression
) -> dict[str, pl.Expr]:
    """A `{name: expression}` argument, each one passed through `check`."""
    if not isinstance(values, Mapping) or not values or not all(isinstance(name, str) for name in values):
        raise InvalidFlow(f'{where} takes a dict of names and expressions, such as {{"big": pl.col("size") > 9}}.')
    return {name: check(value, f"{where}: {name!r}") for name, value in values.items()}


def exact_value(expr: pl.Expr, schema: tree.Columns) -> Exact:
    """`expr` with exact arithmetic. It is refused unless it gives each row one value, from that row alone."""
    columns = _schema_used(expr, schema)
    expr = prepared(expr, columns)
    if (fault := _row_fault(expr, columns)) and _row_fault(tree.rewrite(expr, {}, _without_constants), columns):
        raise InvalidFlow(fault)
    return Exact(expr, columns, is_prepared=True)


def exact_condition(expr: pl.Expr, schema: tree.Columns) -> Exact:
    """Like `exact_value`, for an expression that must be true, false or null."""
    bound = exact_value(expr, schema)
    dtype = bound.dtype
    if dtype == pl.Null:
        return bound.then(lambda nulls: nulls.cast(pl.Boolean))
    if dtype != pl.Boolean:
        raise ColumnError(f"the condition {expr} is {dtype}, not true or false. Compare it with a value.")
    return bound


def evaluate(batch: pl.DataFrame, bound: Sequence[Exact]) -> list[pl.Series]:
    """Each bound expression's values, one a row, also where it is a constant."""
    columns = batch.select(each.on(batch).alias(str(index)) for index, each in enumerate(bound)).get_columns()
    return [each if len(each) == batch.height else each.new_from_index(0, batch.height) for each in columns]


def columns_read(exprs: Iterable[pl.Expr], keys: Iterable[str] = ()) -> Collection[str]:
    """The keys and the columns that the expressions name. What a selector picks depends on all the columns."""
    exprs = list(exprs)
    if any(expr.meta.has_multiple_outputs() or "cs." in str(expr) for expr in exprs):
        return ALL_COLUMNS
    placeholders = {name for expr in exprs for name in run_values(expr)}
    names = (name for expr in exprs for name in expr.meta.root_names() if name not in placeholders)
    return list(dict.fromkeys([*keys, *names]))


def with_constants(expr: pl.Expr, constants: Mapping[str, pl.Expr]) -> pl.Expr:
    """`expr`, with each of these constants in the place of the column of its name."""

    def replace(node: tree.Node) -> tree.Node:
        return node.like(constants[node.value]) if node.op == "Column" and node.value in constants else node

    return tree.parse(expr, {}).rewrite(replace).expr if constants else expr


def _schema_used(expr: pl.Expr, schema: tree.Columns) -> tree.Columns:
    """The part of the schema that `expr` needs. Polars converts all the columns that it is given, at every call."""
    meta = expr.meta
    require_columns(schema, names := meta.root_names())
    if not meta.has_multiple_outputs():
        return {name: schema[name] for name in names}
    count = pl.LazyFrame(schema=schema).select(expr).collect_schema().len()
    if count != 1:
        raise ColumnError(f"{expr} stands for {count} columns, where one is needed. Name each with its own pl.col.")
    return dict(schema)


def _without_constants(node: tree.Node) -> tree.Node:
    """With a null for an argument such as that of `is_in(series.implode())`. Polars takes any Series for a column."""

    def blanked(part: tree.Node) -> tree.Node:
        if "Series" not in part.ops or not part.ops.isdisjoint({"Column", "Selector", "Element", "Field", "Len"}):
            return part
        values = pl.select(part.expr).to_series()
        return part.like(pl.lit(None)).cast(values.dtype) if len(values) == 1 else part

    return node.with_inputs(*map(blanked, node.inputs)) if node.is_function else node


def _row_fault(expr: pl.Expr, schema: Mapping[str, pl.DataType] | None = None) -> str | None:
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
