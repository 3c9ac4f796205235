from __future__ import annotations

from collections.abc import Iterator
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.compute.relational import (
    BatchReader,
    Flags,
    MemoryBudget,
    Names,
    SortOrder,
    sort_batches,
    top_candidates,
    with_key_starts,
)
from airflow_dataflow_provider.engine import (
    INPUT,
    Blocking,
    ColumnUse,
    Inputs,
    Options,
    RunContext,
    Stream,
    require_columns,
)


class Sort(Stream):
    """Orders the rows. Those with equal keys stay in their order of arrival.

    NaN is above every number, and text is ordered by code point.

    Args:
        by: The key column, or a list of them.
        descending: One flag for all keys, or a list with one for each.
        nulls_last: Likewise. Nulls come first unless it is set, in either direction.
        unique: Keep only the first row of each key.

    Example:
        >>> scores = MemorySource({"player": ["ann", "bo", "cy", "di"], "score": [7, None, 9, 7]})
        >>> ranked = scores >> Sort("score", descending=True, nulls_last=True) >> MemoryDestination()
        >>> _ = Dataflow(scores).run()
        >>> show(ranked)
        | player | score |
        |--------|-------|
        | cy     | 9     |
        | ann    | 7     |
        | di     | 7     |
        | bo     | null  |
    """

    blocking = Blocking.FULL
    holds_rows = True

    def __init__(
        self,
        by: Names,
        *,
        descending: Flags = False,
        nulls_last: Flags = False,
        unique: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self.order = SortOrder(by, descending, nulls_last)
        self.unique = unique
        self.keeps_top = not unique

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(self.order.by, passes_rest=True)

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[pl.DataFrame]:
        reader = BatchReader(inputs[INPUT])
        require_columns(reader.empty.schema, self.order.by)
        budget, wanted = MemoryBudget(context), context.rows_wanted
        rows = reader if wanted is None else top_candidates(reader, self.order, wanted, budget)
        batches = sort_batches(rows, self.order, budget)
        if self.unique:
            batches = (batch.filter(starts) for batch, starts in with_key_starts(batches, self.order.by))
        yield from batches
