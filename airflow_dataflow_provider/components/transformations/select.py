from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.compute.relational import columns_of, name_list
from airflow_dataflow_provider.engine import ColumnUse, Map, Options, RunContext, Transform, require_columns


class Select(Map):
    """Keeps the named columns, in the order given.

    Args:
        columns: The names. They are taken as written, never as patterns.

    Example:
        >>> people = MemorySource([{"id": 1, "name": "Ada", "password": "secret"}])
        >>> public = people >> Select(["name", "id"]) >> MemoryDestination()
        >>> _ = Dataflow(people).run()
        >>> show(public)
        | name | id |
        |------|----|
        | Ada  | 1  |
    """

    def __init__(self, columns: str | Sequence[str], **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.columns = name_list(columns, f"{self}: columns")

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(passes={name: name for name in self.columns})

    def bind(self, schema: pl.Schema, context: RunContext) -> Transform:
        require_columns(schema, self.columns)
        return lambda batch: columns_of(batch, self.columns)
