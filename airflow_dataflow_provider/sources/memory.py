from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Unpack

import polars as pl

from airflow_dataflow_provider.engine import Output, RunContext, Source, SourceOptions


class MemorySource(Source):
    """Reads rows that are already in memory."""

    template_fields = ("data",)

    def __init__(self, data: Any, *, schema: Any = None, **options: Unpack[SourceOptions]) -> None:
        super().__init__(**options)
        self.data = data
        self.schema = schema

    def read(self, context: RunContext) -> Iterator[Output]:
        yield pl.DataFrame(self.data, schema_overrides=self.schema)
