from __future__ import annotations

from collections.abc import Mapping
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.engine import Map, Options, RunContext, Transform
from airflow_dataflow_provider.expressions import bind_value, named_expressions


class DerivedColumn(Map):
    """Adds columns, or replaces those of the same name. Integers do not wrap, and decimal products are exact.

    Every expression sees the input's columns. To build on a derived column, chain a second `DerivedColumn`.

    Args:
        columns: Each column's name, and a Polars expression on one row.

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

    def __init__(self, columns: Mapping[str, pl.Expr], **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.columns = named_expressions(columns, str(self))

    def bind(self, schema: pl.Schema, context: RunContext) -> Transform:
        derived = [bind_value(expr, schema).alias(name) for name, expr in self.columns.items()]
        return lambda batch: batch.with_columns(derived)
