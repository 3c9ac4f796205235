from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.compute.expressions import (
    columns_read,
    expression,
    named_expressions,
    without_chosen_types,
)
from airflow_dataflow_provider.compute.relational import (
    Aggregator,
    BatchReader,
    Flags,
    MemoryBudget,
    Names,
    SortOrder,
    aggregate,
    aggregate_presorted,
    name_list,
)
from airflow_dataflow_provider.engine import (
    INPUT,
    Blocking,
    ColumnUse,
    Inputs,
    InvalidFlow,
    Options,
    RunContext,
    Stream,
)


class Aggregate(Stream):
    """Gives one row for each group, in no particular order. Nulls form a group of their own.

    It takes any Polars aggregation, and is exact at any size. Counts and sums of integers are Int64, and a sum
    fails rather than wraps. As in Polars, a sum of nothing but nulls is 0; `pl.sql_expr("sum(x)")` gives null.

    Args:
        aggregations: The output columns, as `{name: expression}`.
        by: The column to group by, or a list of them. Without it there is one row, even for an empty input.
        presorted: The input is sorted by `by`, which is checked. Each group then leaves as soon as the next starts,
            in that order, so the component is only semi-blocking.
        descending: With `presorted`, the input's direction, as in `Sort`.
        nulls_last: With `presorted`, where the input has its nulls, as in `Sort`.

    Example:
        >>> sales = MemorySource({"shop": ["a", "b", "a"], "amount": [10, 5, 30]})
        >>> totals = Aggregate({"sales": pl.len(), "total": pl.col("amount").sum()}, by="shop")
        >>> by_shop = sales >> totals >> Sort("shop") >> MemoryDestination()
        >>> _ = Dataflow(sales).run()
        >>> show(by_shop)
        | shop | sales | total |
        |------|-------|-------|
        | a    | 2     | 40    |
        | b    | 1     | 5     |
    """

    blocking = Blocking.FULL
    holds_rows = summarizes = True

    def __init__(
        self,
        aggregations: Mapping[str, pl.Expr],
        by: Names | None = None,
        *,
        presorted: bool = False,
        descending: Flags = False,
        nulls_last: Flags = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self.aggregations = named_expressions(aggregations, str(self), check=expression)
        self.by = [] if by is None or (isinstance(by, list | tuple) and not by) else name_list(by, "by")
        if clashes := [name for name in self.by if name in self.aggregations]:
            raise InvalidFlow(f"{self}: {clashes[0]!r} names both a key and an aggregation. Rename the aggregation.")
        if presorted and not self.by:
            raise InvalidFlow(f"{self}: presorted=True needs by=, the columns by which the input is sorted.")
        if not presorted and (descending or nulls_last):
            raise InvalidFlow(f"{self}: descending= and nulls_last= go with presorted=True. To sort, add a Sort.")
        self.order = SortOrder(self.by, descending, nulls_last) if presorted else None
        self.group_keys = self.by
        if presorted:
            self.blocking = Blocking.SEMI

    def column_use(self, input: str, output: str) -> ColumnUse:
        reads = columns_read(self.aggregations.values(), self.by)
        return ColumnUse(reads, writes=self.aggregations, passes={name: name for name in self.by})

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[pl.DataFrame]:
        reader = BatchReader(inputs[INPUT])
        schema = reader.empty.schema
        aggregator = Aggregator(self.aggregations, self.by, schema)
        if self.by and not reader.has_rows():
            yield without_chosen_types(aggregator.whole(reader.empty), self.aggregations, schema)
        elif self.order is None:
            yield from aggregate(reader, aggregator, MemoryBudget(context))
        else:
            yield aggregator.whole(reader.empty)
            yield from aggregate_presorted(reader, aggregator, self.order, MemoryBudget(context))
