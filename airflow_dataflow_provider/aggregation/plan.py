"""Aggregations bound to the columns of an input."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from airflow_dataflow_provider.aggregation.splitting import Fold, Split, Splitter
from airflow_dataflow_provider.engine import ColumnError, DataflowError, require_columns
from airflow_dataflow_provider.expressions import exact, tree
from airflow_dataflow_provider.keys import columns_of

# Polars' streaming engine groups faster than its in-memory one, but takes longer to start.
_STREAMING_ROWS = 50_000
_ROWS = "__rows"


class Plan:
    def __init__(self, aggregations: Mapping[str, pl.Expr], by: Sequence[str], schema: pl.Schema) -> None:
        require_columns(schema, by)
        self.by = list(by)
        self._input = schema
        self.aggregations = {name: self._bind(name, expr) for name, expr in aggregations.items()}
        self._needed = self.columns_for(self.aggregations.values(), self.by)

    def columns_for(self, exprs: Iterable[pl.Expr], keys: Sequence[str] = ()) -> list[str]:
        """The input's columns that these use; at least one, or the rows could not be counted."""
        needed = set(keys)
        for expr in exprs:
            needed.update(self._input if _has_selector(expr) else expr.meta.root_names())
        return [name for name in self._input if name in needed] or self._input.names()[:1]

    def narrow(self, batch: pl.DataFrame) -> pl.DataFrame:
        return batch if len(self._needed) == batch.width else columns_of(batch, self._needed)

    def whole(self, rows: pl.DataFrame, *, in_order: bool = False) -> pl.DataFrame:
        """The result for rows that hold their groups whole."""
        return group(rows, self.by, self.aggregations, in_order=in_order)

    @functools.cached_property
    def splits(self) -> dict[str, Split | None]:
        splitter = Splitter(self._input)
        return {name: splitter.split(expr) for name, expr in self.aggregations.items()}

    @property
    def only_folds(self) -> bool:
        return all(split is not None and not split.ranked for split in self.splits.values())

    @functools.cached_property
    def _folds(self) -> dict[str, Fold]:
        folds = {name: fold for split in self.splits.values() if split for name, fold in split.folds.items()}
        return folds or {_ROWS: Fold(pl.len(), pl.col(_ROWS).max())}

    def start(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The state of each group in these rows."""
        return group(rows, self.by, {name: fold.start for name, fold in self._folds.items()})

    def merge(self, states: pl.DataFrame) -> pl.DataFrame:
        return group(states, self.by, {name: fold.merge for name, fold in self._folds.items()})

    def finish(self, states: pl.DataFrame, unsplit: Mapping[str, pl.Series] = {}) -> pl.DataFrame:
        """The result, from one state for each group and the values of the aggregations that have no split."""
        finished = _collect(
            states.lazy().with_columns(split.finish.alias(name) for name, split in self.splits.items() if split), 0
        )
        columns = {**finished.to_dict(), **unsplit}
        return pl.DataFrame({name: columns[name].cast(dtype) for name, dtype in self._output.items()})

    @functools.cached_property
    def _output(self) -> pl.Schema:
        return self.whole(self.narrow(self._input.to_frame())).schema

    def _bind(self, name: str, expr: pl.Expr) -> pl.Expr:
        schema = self._input
        require_columns(schema, expr.meta.root_names())
        if expr.meta.has_multiple_outputs() and len(pl.LazyFrame(schema=schema).select(expr).collect_schema()) != 1:
            raise ColumnError(f"{name!r} must be one column, and {expr} is not. Give each an entry of its own.")
        if any(schema[root].is_temporal() for root in expr.meta.root_names()):
            expr = _with_whole_duration_sums(expr, schema)
        expr = exact(expr, schema)
        if pl.dtype_of(expr).collect_dtype(schema) == pl.UInt32:  # Counts: few destinations have unsigned types.
            expr = expr.cast(pl.Int64)
        return expr if self.by or expr.meta.is_scalar(schema=schema) else expr.implode()


def group(
    rows: pl.DataFrame, by: Sequence[str], aggregations: Mapping[str, pl.Expr], *, in_order: bool = False
) -> pl.DataFrame:
    named = [expr.alias(name) for name, expr in aggregations.items()]
    if not by:
        return _collect(rows.lazy().select(named), rows.height)
    keys = [pl.nth(rows.get_column_index(name)) for name in by]
    return _collect(rows.lazy().group_by(keys, maintain_order=in_order).agg(named), 0 if in_order else rows.height)


def _collect(query: pl.LazyFrame, rows: int) -> pl.DataFrame:
    try:
        return query.collect(engine="streaming" if rows >= _STREAMING_ROWS else "in-memory")
    except pl.exceptions.InvalidOperationError as error:
        if "conversion from `i128`" not in str(error):
            raise
        raise DataflowError(
            "a result does not fit in 64 bits. Cast its column first, as in pl.col(...).cast(pl.Decimal(38, 0)).sum().",
            str(error),
        ) from error


def _has_selector(expr: pl.Expr) -> bool:
    return expr.meta.has_multiple_outputs() or "cs." in str(expr)


def _with_whole_duration_sums(expr: pl.Expr, schema: pl.Schema) -> pl.Expr:
    """Sum durations as the integers that they are, so that they cannot wrap either."""
    with contextlib.suppress(pl.exceptions.PolarsError):  # One that cannot be serialized is refused by `exact`.
        root, changed = tree.to_node(expr), False
        for node, typer in tree.bottom_up(root, schema):
            match node:
                case {"Agg": {"Sum": values}} if isinstance(dtype := typer(values), pl.Duration):
                    tree.become(node, tree.cast({"Agg": {"Sum": tree.cast(values, pl.Int64)}}, dtype))
                    changed = True
        return tree.to_expr(root) if changed else expr
    return expr
