"""Splits an aggregation into partial results, so that no group has to be in memory at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.compute.expressions import tree
from airflow_dataflow_provider.compute.expressions.tree import Node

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
    """Aggregations that it splits share their equal pieces."""

    def __init__(self, schema: pl.Schema) -> None:
        self._schema = schema
        self._names: dict[bytes, str] = {}
        self._folds: dict[str, Fold] = {}
        self._ranked: dict[str, Ranked] = {}

    def split(self, expr: pl.Expr) -> Split | None:
        self._folds, self._ranked = {}, {}
        try:
            finish = tree.to_expr(self._replace(tree.to_node(expr)))
            pieces = [fold.start.alias(name) for name, fold in self._folds.items()]
            pieces += [pl.lit(0.0).alias(name) for name in self._ranked]
            schema = pl.LazyFrame(schema=self._schema).select(pieces).collect_schema()
            is_by_row = finish.meta.is_row_separable(schema=schema) and expr.meta.is_scalar(schema=self._schema)
        except (_Inseparable, pl.exceptions.PolarsError):
            return None
        return Split(finish, self._folds, self._ranked) if is_by_row else None

    def _replace(self, item: Any) -> Any:
        if item == "Len":
            return tree.to_node(self._count(pl.len()))
        if isinstance(item, list):
            return [self._replace(each) for each in item]
        if not isinstance(item, dict) or "Literal" in item:
            return item
        if "Column" in item or "Selector" in item:
            raise _Inseparable
        if (piece := self._piece(item)) is not None:
            return tree.to_node(piece)
        return {key: each if key in ("evaluation", "function") else self._replace(each) for key, each in item.items()}

    def _piece(self, node: Node) -> pl.Expr | None:
        """What stands for this node in `finish`, if it is an aggregation that is known here."""
        match node:
            case {"Agg": {"Sum": values}}:
                return self._sum(self._by_row(values))
            case {"Agg": {"Count": {"input": values}}} | {"Function": {"function": "NullCount", "input": [values]}}:
                self._by_row(values)
                return self._count(tree.to_expr(node))
            case {"Agg": {"Mean": values}}:
                return self._mean(self._by_row(values), self._dtype(tree.to_expr(node)))
            case {"Agg": {"Var": [values, ddof]}}:
                return self._variance(self._by_row(values), ddof).cast(self._dtype(tree.to_expr(node)))
            case {"Agg": {"Std": [values, ddof]}}:
                return self._variance(self._by_row(values), ddof).sqrt().cast(self._dtype(tree.to_expr(node)))
            case {"Agg": {"First": values} | {"Last": values}}:
                # Behind a filter, a chunk with no rows would pass for one that starts with a null.
                if not self._by_row(values).meta.is_length_preserving(schema=self._schema):
                    raise _Inseparable
                return self._repeated(node, values)
            case (
                {"Agg": {"Min": {"input": values}} | {"Max": {"input": values}}}
                | {"Agg": {"FirstNonNull": values} | {"LastNonNull": values}}
                | {"Function": {"function": {"Boolean": {"Any": _} | {"All": _}}, "input": [values]}}
            ):
                self._by_row(values)
                return self._repeated(node, values)
            case {"Agg": {"NUnique": values}}:
                return self._rank(node, Ranked(self._by_row(values)))
            case {"Agg": {"Median": values}}:
                return self._rank(node, Ranked(self._by_row(values), 0.5))
            case {
                "Function": {
                    "function": {"Quantile": {"method": method}},
                    "input": [values, {"Literal": {"Scalar": {"Float64": quantile}}}],
                }
            } if method in _QUANTILES_OF_TWO_NEIGHBOURS:
                return self._rank(node, Ranked(self._by_row(values), quantile, method.lower()))
        return None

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

    def _repeated(self, node: Node, values: Node) -> pl.Expr:
        """For an aggregation that merges its own results, as the least of the least is the least."""
        return self._fold(tree.to_expr(node), lambda state: tree.to_expr(tree.replaced(node, values, state)))

    def _fold(self, start: pl.Expr, merge: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
        name = self._name(start)
        self._folds[name] = Fold(start, merge(pl.col(name)))
        return pl.col(name)

    def _rank(self, node: Node, ranked: Ranked) -> pl.Expr:
        expr = tree.to_expr(node)
        self._ranked[self._name(expr)] = ranked
        return pl.col(self._name(expr)).cast(self._dtype(expr))

    def _name(self, expr: pl.Expr) -> str:
        return self._names.setdefault(expr.meta.serialize(), f"__piece_{len(self._names)}")

    def _by_row(self, node: Node) -> pl.Expr:
        """The node as an expression, provided that it gives the same values however the rows are cut up."""
        expr = tree.to_expr(node)
        if expr.meta.is_scalar(schema=self._schema) or not expr.meta.is_row_separable(schema=self._schema):
            raise _Inseparable
        return expr

    def _dtype(self, expr: pl.Expr) -> pl.DataType:
        return pl.dtype_of(expr).collect_dtype(self._schema)
