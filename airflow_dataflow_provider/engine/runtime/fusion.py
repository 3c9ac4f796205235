"""Runs a chain of expression steps on a batch as one Polars query."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import polars as pl

from airflow_dataflow_provider.engine.model.expressions import BoundExpression, Expressions


class Fusion:
    """Where it raises, the steps must take the batch one by one, which finds the step and the row at fault."""

    def __init__(self, chain: Sequence[Expressions], schema: pl.Schema) -> None:
        self._steps: list[BoundExpression | dict[str, BoundExpression]] = []
        self._types = types = dict(schema)
        self._is_verified = False
        _require_types(types)
        for columns, condition, bind in chain:
            if condition is not None:
                self._steps.append(bind(condition, types))
                continue
            bound = {name: bind(expr, types) for name, expr in columns.items()}
            types |= {name: each.dtype for name, each in bound.items()}
            self._steps.append(bound)
            _require_types({name: types[name] for name in bound})

    def apply(self, batch: pl.DataFrame) -> tuple[pl.DataFrame, list[int]]:
        """The last step's rows, and how many each step gave."""
        query, heights = _Query(batch), []
        for step in self._steps:
            if isinstance(step, dict):
                query.add(step)
            else:
                query.keep(step)
            heights.append(query.height)
        rows = query.collect()
        if not self._is_verified and rows.dtypes != list(self._types.values()):
            raise TypeError("a step was bound to other types than it got")
        self._is_verified = True
        return rows, heights


def _require_types(schema: Mapping[str, pl.DataType]) -> None:
    """A step treats an empty batch with an untyped column in its own way, and a condition may leave one."""
    if pl.Null in schema.values():
        raise TypeError("a column has no type")


class _Query:
    """It runs early only to count the rows that a condition keeps, or to measure a column that it has made."""

    def __init__(self, batch: pl.DataFrame) -> None:
        self.magnitudes: dict[str, float] = {}
        self.height = batch.height
        self._rows = batch
        self._pending = batch.lazy()
        self._written: set[str] = set()

    def column(self, name: str) -> pl.Series:
        return (self.collect() if name in self._written else self._rows).get_column(name)

    def add(self, columns: Mapping[str, BoundExpression]) -> None:
        forms = {name: each.within(self) for name, each in columns.items()}
        self._pending = self._pending.with_columns([expr.alias(name) for name, (expr, _) in forms.items()])
        self._written.update(forms)
        for name, (_, magnitude) in forms.items():
            if magnitude is None:
                self.magnitudes.pop(name, None)
            else:
                self.magnitudes[name] = magnitude

    def keep(self, condition: BoundExpression) -> None:
        expr, _ = condition.within(self)
        self._run(self._pending.filter(expr))

    def collect(self) -> pl.DataFrame:
        if self._written:
            self._run(self._pending)
        return self._rows

    def _run(self, query: pl.LazyFrame) -> None:
        # As an eager call would. Polars' optimizer could spare a step the very row or column on which it fails.
        flags = pl.QueryOptFlags.none(simplify_expression=True)
        self._rows = query.collect(engine="in-memory", optimizations=flags)
        self._pending, self._written, self.height = self._rows.lazy(), set(), self._rows.height
