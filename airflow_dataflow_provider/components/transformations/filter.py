from __future__ import annotations

from typing import Unpack

import polars as pl

from airflow_dataflow_provider.compute.expressions import columns_read, exact_condition, row_expression
from airflow_dataflow_provider.engine import ColumnUse, Expressions, Map, Options, RunContext, Transform


class Filter(Map):
    """Keeps the rows for which a condition is true. A null condition is false.

    To keep the other rows too, use `ConditionalSplit` or `Validate`.

    Args:
        condition: A Polars expression on one row.

    Example:
        >>> orders = MemorySource({"id": [1, 2, 3], "quantity": [5, 0, None]})
        >>> kept = orders >> Filter(pl.col("quantity") > 0) >> MemoryDestination()
        >>> _ = Dataflow(orders).run()
        >>> show(kept)
        | id | quantity |
        |----|----------|
        | 1  | 5        |
    """

    def __init__(self, condition: pl.Expr, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.condition = row_expression(condition, f"{self}: the condition")

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(columns_read([self.condition]), passes_rest=True)

    def as_expressions(self) -> Expressions:
        return Expressions(condition=self.condition, bind=exact_condition)

    def bind(self, schema: pl.Schema, context: RunContext) -> Transform:
        condition = exact_condition(self.condition, schema)
        return lambda batch: batch.filter(condition.on(batch))
