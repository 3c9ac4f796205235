"""Aggregations bound to the columns of an input, to be run on frames in memory."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from airflow_dataflow_provider.compute.expressions import Exact, columns_read
from airflow_dataflow_provider.compute.relational.frames import columns_of
from airflow_dataflow_provider.compute.relational.partials import Fold, Split, Splitter
from airflow_dataflow_provider.engine import ColumnError, compact, require_columns

# Polars' streaming engine groups faster than its in-memory one, but takes longer to start.
_STREAMING_ROWS = 50_000
_ROWS = "__rows"


class Aggregator:
    """Gives the result at once with `whole`, or in steps: `start` on each chunk, `merge` the states, then `finish`."""

    def __init__(self, aggregations: Mapping[str, pl.Expr], by: Sequence[str], schema: pl.Schema) -> None:
        require_columns(schema, by)
        self.by = list(by)
        self._input = schema
        self._exact = {name: self._bind(name, expr) for name, expr in aggregations.items()}
        self.aggregations = {name: exact.checked for name, exact in self._exact.items()}
        self._needed = self.columns_for(self.aggregations.values(), self.by)

    def columns_for(self, exprs: Iterable[pl.Expr], keys: Sequence[str] = ()) -> list[str]:
        """The input's columns that these use; at least one, or the rows could not be counted."""
        needed = columns_read(exprs, keys)
        return [name for name in self._input if name in needed] or self._input.names()[:1]

    def narrow(self, batch: pl.DataFrame) -> pl.DataFrame:
        return batch if len(self._needed) == batch.width else columns_of(batch, self._needed)

    def whole(self, rows: pl.DataFrame, *, in_order: bool = False) -> pl.DataFrame:
        """The result for rows that hold their groups whole."""
        return group(rows, self.by, _on(rows, self._exact), in_order=in_order)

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
        return compact(group(rows, self.by, _on(rows, self._starts)))

    @functools.cached_property
    def _starts(self) -> dict[str, Exact]:
        return {name: Exact(fold.start, self._input) for name, fold in self._folds.items()}

    def merge(self, states: pl.DataFrame) -> pl.DataFrame:
        return compact(group(states, self.by, {name: fold.merge for name, fold in self._folds.items()}))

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

    def _bind(self, name: str, expr: pl.Expr) -> Exact:
        schema = self._input
        require_columns(schema, expr.meta.root_names())
        if expr.meta.has_multiple_outputs() and len(pl.LazyFrame(schema=schema).select(expr).collect_schema()) != 1:
            raise ColumnError(f"{name!r} must be one column, and {expr} is not. Give each an entry of its own.")
        exact = Exact(expr, schema)
        if pl.dtype_of(exact.checked).collect_dtype(schema) == pl.UInt32:  # Few destinations have unsigned types.
            exact = exact.then(lambda count: count.cast(pl.Int64))
        return exact if self.by or exact.checked.meta.is_scalar(schema=schema) else exact.then(pl.Expr.implode)


def group(
    rows: pl.DataFrame, by: Sequence[str], aggregations: Mapping[str, pl.Expr], *, in_order: bool = False
) -> pl.DataFrame:
    named = [expr.alias(name) for name, expr in aggregations.items()]
    if not by:
        return _collect(rows.lazy().select(named), 0)
    keys = [pl.nth(rows.get_column_index(name)) for name in by]
    return _collect(rows.lazy().group_by(keys, maintain_order=in_order).agg(named), 0 if in_order else rows.height)


def _on(rows: pl.DataFrame, aggregations: Mapping[str, Exact]) -> dict[str, pl.Expr]:
    return {name: exact.on(rows) for name, exact in aggregations.items()}


def _collect(query: pl.LazyFrame, rows: int) -> pl.DataFrame:
    return query.collect(engine="streaming" if rows >= _STREAMING_ROWS else "in-memory")
