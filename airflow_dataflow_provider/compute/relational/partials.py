"""Splits an aggregation into partial results, so that no group has to be in memory at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.compute.expressions.tree import Node, parse

_QUANTILES_OF_TWO_NEIGHBOURS = ("Nearest", "Lower", "Higher", "Midpoint", "Linear")
_SAFELY_SUMMED_DIGITS = 28


class Fold(NamedTuple):
    """A column of state: `start` makes it from some of a group's rows, and `merge` from several such states."""

    start: pl.Expr
    merge: pl.Expr


class Ranked(NamedTuple):
    """What can be read off a group's sorted `values`: a quantile, or without one the number of distinct values."""

    values: pl.Expr
    quantile: float | None = None
    method: Any = "linear"


class Split(NamedTuple):
    """`finish` gives the aggregation from the columns of its `folds` and `ranked`, one row at a time."""

    finish: pl.Expr
    folds: dict[str, Fold]
    ranked: dict[str, Ranked]


class _Inseparable(Exception):
    pass


class Splitter:
    """Splits several aggregations, which then share the partial results that they have in common."""

    def __init__(self, schema: pl.Schema) -> None:
        self._schema = schema
        self._names: dict[bytes, str] = {}
        self._folds: dict[str, Fold] = {}
        self._ranked: dict[str, Ranked] = {}

    def split(self, expr: pl.Expr) -> Split | None:
        self._folds, self._ranked = {}, {}
        try:
            finish = self._finish(parse(expr, self._schema)).expr
            pieces = [fold.start.alias(name) for name, fold in self._folds.items()]
            pieces += [pl.lit(0.0).alias(name) for name in self._ranked]
            schema = pl.LazyFrame(schema=self._schema).select(pieces).collect_schema()
            is_by_row = finish.meta.is_row_separable(schema=schema) and expr.meta.is_scalar(schema=self._schema)
        except (_Inseparable, RecursionError, pl.exceptions.PolarsError):
            return None
        return Split(finish, self._folds, self._ranked) if is_by_row else None

    def _finish(self, node: Node) -> Node:
        """The node, with each aggregation in it read from the partial results."""
        if node.op in ("Column", "Selector"):
            raise _Inseparable
        if node.op == "Len":
            return node.like(self._count(pl.len()))
        if node.is_aggregation:
            return node.like(self._aggregation(node, self._by_row(node.inputs[0])))
        return node.with_inputs(*map(self._finish, node.inputs[: 1 if node.op in ("Eval", "StructEval") else None]))

    def _aggregation(self, node: Node, values: pl.Expr) -> pl.Expr:
        match node.op:
            case "Sum":
                return self._sum(values)
            case "Count" | "NullCount":
                return self._count(node.expr)
            case "Mean":
                return self._mean(values, node.dtype)
            case "Var" | "Std":
                variance = self._variance(values, node.value)
                return (variance if node.op == "Var" else variance.sqrt()).cast(node.dtype)
            case "First" | "Last" if not values.meta.is_length_preserving(schema=self._schema):
                pass  # Behind a filter, a chunk with no rows would look like one that starts with a null.
            case "First" | "Last" | "FirstNonNull" | "LastNonNull" | "Min" | "Max" | "Any" | "All":
                # These merge their own results: the least of the least is the least.
                return self._fold(node.expr, lambda state: node.with_inputs(node.like(state)).expr)
            case "NUnique" | "Median":
                return self._rank(node, Ranked(values, 0.5 if node.op == "Median" else None))
            case "Quantile" if node.value in _QUANTILES_OF_TWO_NEIGHBOURS and node.inputs[1].op == "Literal":
                return self._rank(node, Ranked(values, pl.select(node.inputs[1].expr).item(), node.value.lower()))
        raise _Inseparable

    def _sum(self, values: pl.Expr) -> pl.Expr:
        dtype = self._dtype(values)
        if dtype == pl.Boolean:
            return self._count(values.sum())
        if dtype.is_float():
            return self._fold(values.cast(pl.Float64).sum(), pl.Expr.sum).cast(dtype)
        return self._fold(values.sum(), pl.Expr.sum)

    def _count(self, start: pl.Expr) -> pl.Expr:
        return self._fold(start.cast(pl.Int64), pl.Expr.sum)

    def _mean(self, values: pl.Expr, result: pl.DataType) -> pl.Expr:
        if not result.is_float():
            raise _Inseparable
        dtype = self._dtype(values)
        is_exact = isinstance(dtype, pl.Decimal) and dtype.precision <= _SAFELY_SUMMED_DIGITS
        total, count = self._sum(values if is_exact else values.cast(pl.Float64)), self._count(values.count())
        return pl.when(count > 0).then(total.cast(pl.Float64) / count).cast(result)

    def _variance(self, values: pl.Expr, ddof: int) -> pl.Expr:
        """From each chunk's count, mean and squared deviations, which loses no digits to a large mean."""
        values = values.cast(pl.Float64)
        count = self._count(values.count())

        def overall(mean: pl.Expr) -> pl.Expr:
            return pl.when(count.sum() > 0).then((mean * count).sum() / count.sum())

        mean = self._fold(values.mean(), overall)
        squares = self._fold(
            values.var(0) * values.count(), lambda squares: (squares + count * (mean - overall(mean)) ** 2).sum()
        )
        return pl.when(count > ddof).then(squares / (count - ddof))

    def _fold(self, start: pl.Expr, merge: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
        name = self._name(start)
        self._folds[name] = Fold(start, merge(pl.col(name)))
        return pl.col(name)

    def _rank(self, node: Node, ranked: Ranked) -> pl.Expr:
        name = self._name(node.expr)
        self._ranked[name] = ranked
        return pl.col(name).cast(node.dtype)

    def _name(self, expr: pl.Expr) -> str:
        return self._names.setdefault(expr.meta.serialize(), f"__piece_{len(self._names)}")

    def _by_row(self, node: Node) -> pl.Expr:
        """The node as an expression, provided that it gives the same values however the rows are cut up."""
        expr = node.expr
        if expr.meta.is_scalar(schema=self._schema) or not expr.meta.is_row_separable(schema=self._schema):
            raise _Inseparable
        return expr

    def _dtype(self, expr: pl.Expr) -> pl.DataType:
        return pl.dtype_of(expr).collect_dtype(self._schema)
