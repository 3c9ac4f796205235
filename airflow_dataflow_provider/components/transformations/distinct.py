from __future__ import annotations

from collections.abc import Iterator
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.compute.relational import (
    BatchReader,
    MemoryBudget,
    Names,
    columns_of,
    distinct_rows,
    name_list,
)
from airflow_dataflow_provider.engine import (
    ALL_COLUMNS,
    INPUT,
    ColumnUse,
    Inputs,
    Options,
    RunContext,
    Stream,
    require_columns,
)


class Distinct(Stream):
    """Keeps the first row of each key. Null equals null here, and NaN equals NaN.

    New rows leave with their batch until there are 65,536 keys, and then in growing steps. Once the keys outgrow
    memory, the remaining rows may wait for the input to end, and leave in no particular order.

    Args:
        on: The key column, or a list of them. By default, the whole row.

    Example:
        >>> visits = MemorySource({"user": ["ann", "bo", "ann"], "page": ["home", "cart", "help"]})
        >>> first_visits = visits >> Distinct(on="user") >> MemoryDestination()
        >>> _ = Dataflow(visits).run()
        >>> show(first_visits)
        | user | page |
        |------|------|
        | ann  | home |
        | bo   | cart |
    """

    holds_rows = True

    def __init__(self, on: Names | None = None, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.on = None if on is None else name_list(on, "on")
        self.group_keys = self.on or ALL_COLUMNS

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(self.on or ALL_COLUMNS, passes_rest=True)

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[pl.DataFrame]:
        reader = BatchReader(inputs[INPUT])
        keys = self.on or reader.empty.columns
        require_columns(reader.empty.schema, keys)
        yield reader.empty
        if keys:
            yield from distinct_rows(reader, [columns_of(reader.empty, keys)], MemoryBudget(context))
