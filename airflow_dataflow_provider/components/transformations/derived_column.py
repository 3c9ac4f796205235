from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.compute.expressions import (
    columns_read,
    exact_value,
    named_expressions,
    without_chosen_types,
)
from airflow_dataflow_provider.compute.python import reject, tolerated, without
from airflow_dataflow_provider.engine import (
    ColumnUse,
    Expressions,
    Map,
    Options,
    Output,
    Rejected,
    RunContext,
    Transform,
    describe_error,
)

_ROW_FAULTS = (pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError)


class DerivedColumn(Map):
    """Adds columns, or replaces those of the same name. Integers do not wrap, and decimal products are exact.

    Every expression sees the input's columns. To build on a derived column, chain a second `DerivedColumn`.

    Args:
        columns: Each column's name, and a Polars expression on one row.

    Ports:
        errors: The rows on which an expression fails, as in a strict cast or a decimal division by zero.

    Example:
        >>> from decimal import Decimal
        >>> lines = MemorySource([{"price": Decimal("1.05"), "rate": Decimal("0.19")}])
        >>> taxed = lines >> DerivedColumn({"tax": pl.col("price") * pl.col("rate")}) >> MemoryDestination()
        >>> _ = Dataflow(lines).run()
        >>> show(taxed)
        | price | rate | tax    |
        |-------|------|--------|
        | 1.05  | 0.19 | 0.1995 |
    """

    rejects = True

    def __init__(self, columns: Mapping[str, pl.Expr], **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.columns = named_expressions(columns, str(self))

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(columns_read(self.columns.values()), writes=self.columns, passes_rest=True)

    def as_expressions(self) -> Expressions:
        return Expressions(self.columns, bind=exact_value)

    def bind(self, schema: pl.Schema, context: RunContext) -> Transform:
        bound = {name: exact_value(expr, schema) for name, expr in self.columns.items()}
        allowed = tolerated(self, context)

        def derive(batch: pl.DataFrame) -> pl.DataFrame | Iterator[Output]:
            derived = [each.on(batch).alias(name) for name, each in bound.items()]
            try:
                result = batch.with_columns(derived)
                return result if batch.height else without_chosen_types(result, self.columns, schema)
            except _ROW_FAULTS:
                batch.clear().with_columns(derived)  # If this fails too, the expression is at fault, and not a row.
                failures = _failures(batch, derived, allowed, context)
                if not failures or not batch.height:
                    raise
            return _derive_the_rest(batch, derived, failures)

        return derive


def _derive_the_rest(batch: pl.DataFrame, derived: list[pl.Expr], failures: dict[int, Rejected]) -> Iterator[Output]:
    yield reject(batch, failures)
    yield without(batch, failures).with_columns(derived)


def _failures(batch: pl.DataFrame, derived: list[pl.Expr], allowed: float, context: RunContext) -> dict[int, Rejected]:
    """Find the rows that fail, by bisection. Stop once there are more than `allowed`."""
    failures: dict[int, Rejected] = {}
    spans = [(0, batch.height, derived)]
    while spans and len(failures) <= allowed:
        context.check()
        start, count, suspects = spans.pop()
        rows = batch.slice(start, count)
        errors = [(expr, error) for expr in suspects if (error := _error_of(expr, rows))]
        if errors and count > 1:
            half, suspects = count // 2, [expr for expr, _ in errors]
            spans += [(start + half, count - half, suspects), (start, half, suspects)]
        elif errors:
            expr, error = errors[0]
            message = " ".join(describe_error(error)).partition("\n")[0]
            kinds = {type(error).__name__: 1}
            failures[start] = Rejected(message, column=expr.meta.output_name(), cause=error, kinds=kinds)
    return failures


def _error_of(expr: pl.Expr, rows: pl.DataFrame) -> Exception | None:
    try:
        rows.select(expr)
    except _ROW_FAULTS as error:
        return error
    return None
