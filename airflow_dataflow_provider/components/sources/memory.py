from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Unpack

from airflow_dataflow_provider.compute.python import Schema, declared_types, read_data
from airflow_dataflow_provider.engine import InvalidFlow, Output, RunContext, Source, SourceOptions


class MemorySource(Source):
    """Reads rows that are already in memory.

    The types of Python values are inferred from all the rows. A key that a row lacks is null.

    Args:
        data: A list of dicts, a dict of columns, or a Polars, pandas or Arrow table. Templated.
        schema: The types of some columns or all.

    Ports:
        errors: The rows with a value that its column cannot hold as it is, such as 7 among text.

    Example:
        >>> prices = MemorySource([{"id": 1, "price": 2}, {"id": 2, "price": 1.75, "note": "sale"}])
        >>> kept = prices >> MemoryDestination()
        >>> _ = Dataflow(prices).run()
        >>> show(kept)
        | id | price | note |
        |----|-------|------|
        | 1  | 2.0   | null |
        | 2  | 1.75  | sale |
    """

    rejects = True
    template_fields = ("data",)

    def __init__(self, data: Any, *, schema: Schema | None = None, **options: Unpack[SourceOptions]) -> None:
        super().__init__(**options)
        if isinstance(data, Iterator):
            raise InvalidFlow(
                f"{self}: a {type(data).__name__} can be read only once, and a flow can run again. "
                "Pass a list, or give CustomSource a function that makes it."
            )
        self.data = data
        self.schema = declared_types(schema, self)

    def read(self, context: RunContext) -> Iterator[Output]:
        return read_data(self.data, self.schema, context)
