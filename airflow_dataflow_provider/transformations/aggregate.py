from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.engine import INPUT, Blocking, Inputs, Options, RunContext, Stream, require_columns


class Aggregate(Stream):
    """Gives one row for each group."""

    blocking = Blocking.FULL
    holds_rows = True

    def __init__(
        self, aggregations: Mapping[str, pl.Expr], by: str | Sequence[str] = (), **options: Unpack[Options]
    ) -> None:
        super().__init__(**options)
        self.aggregations = dict(aggregations)
        self.by = [by] if isinstance(by, str) else list(by)

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[pl.DataFrame]:
        rows = pl.concat(inputs[INPUT])
        require_columns(rows.schema, self.by)
        named = [expression.alias(name) for name, expression in self.aggregations.items()]
        yield rows.group_by(self.by).agg(named) if self.by else rows.select(named)
