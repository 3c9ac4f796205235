"""Tells from the least and greatest values of a group of rows whether any of them can meet a condition."""

from __future__ import annotations

import contextlib

import polars as pl

from airflow_dataflow_provider.compute.expressions import tree
from airflow_dataflow_provider.compute.expressions.tree import Node
from airflow_dataflow_provider.engine import DataflowError

_AND, _OR = {"And", "LogicalAnd", "AllHorizontal"}, {"Or", "LogicalOr", "AnyHorizontal"}
_NEVER_FAIL = {*tree.COMPARING, *_AND, *_OR, "Not", "IsIn", "IsNull", "IsNotNull", "Year", "Month", "Day", "Column"}
_MIRRORED = {"Lt": "Gt", "LtEq": "GtEq", "Gt": "Lt", "GtEq": "LtEq", "Eq": "Eq"}
_MAYBE = pl.lit(True)
_RESULT = "\0"


def cannot_fail(condition: pl.Expr, schema: tree.Columns) -> bool:
    """Whether no value can make it raise. Only then does it make no difference which rows it is tried on."""

    def is_safe(node: Node) -> bool:
        return _is_constant(node) or (node.op in _NEVER_FAIL and all(map(is_safe, node.inputs)))

    with contextlib.suppress(DataflowError, pl.exceptions.PolarsError, RecursionError):
        used = pl.Schema({name: schema[name] for name in condition.meta.root_names()})
        if used and pl.Enum not in used.dtypes() and is_safe(tree.parse(condition, used)):
            used.to_frame().clear(1).filter(condition)
            return True
    return False


def may_match(
    condition: pl.Expr, schema: tree.Columns, least: pl.DataFrame, greatest: pl.DataFrame | None = None
) -> list[bool]:
    """For each group, which is a row of both frames. A bound that is null or absent is not known.

    Without `greatest`, each value in `least`, null or not, is that of all the group's rows.
    """
    known = set(least.columns)

    def at(bounds: pl.DataFrame, expr: pl.Expr) -> pl.Expr:
        return pl.lit(bounds.with_columns(expr.alias(_RESULT))[_RESULT])

    def possible(node: Node) -> pl.Expr:
        if node.op in _AND | _OR and node.dtype == pl.Boolean:
            return (pl.all_horizontal if node.op in _AND else pl.any_horizontal)(map(possible, node.inputs))
        if "Selector" in node.ops or not known.issuperset(node.expr.meta.root_names()):
            return _MAYBE
        if greatest is None:
            return at(least, node.expr).fill_null(False)
        reached, not_passed = _range_tests(node)
        return (at(greatest, reached) & at(least, not_passed)).fill_null(True)

    with contextlib.suppress(DataflowError, pl.exceptions.PolarsError, RecursionError):
        return least.with_columns(possible(tree.parse(condition, schema)).alias(_RESULT))[_RESULT].to_list()
    return [True] * least.height


def _range_tests(node: Node) -> tuple[pl.Expr, pl.Expr]:
    """What a column's greatest value must meet for any to meet the node, and what its least must."""
    op, inputs = node.op, node.inputs
    if op in _MIRRORED and _is_constant(inputs[0]):
        op, inputs = _MIRRORED[op], inputs[::-1]
    if len(inputs) < 2 or inputs[0].op != "Column" or not all(map(_is_constant, inputs[1:])):
        return _MAYBE, _MAYBE
    column, *values = (each.expr for each in inputs)
    if op in ("Gt", "GtEq"):
        return column > values[0] if op == "Gt" else column >= values[0], _MAYBE
    if op in ("Lt", "LtEq"):
        return _MAYBE, column < values[0] if op == "Lt" else column <= values[0]
    if op in ("Eq", "IsBetween"):
        return column >= values[0], column <= values[-1]
    if op == "IsIn" and not (listed := pl.select(values[0].explode()).to_series()).has_nulls():
        return column >= pl.lit(listed).min(), column <= pl.lit(listed).max()
    return _MAYBE, _MAYBE


def _is_constant(node: Node) -> bool:
    return node.ops.isdisjoint({"Column", "Selector", "Len"})
