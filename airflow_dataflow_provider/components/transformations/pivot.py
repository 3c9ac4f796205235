from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

import polars as pl

from airflow_dataflow_provider.compute.expressions import columns_read, expression, named_expressions
from airflow_dataflow_provider.compute.relational import (
    Aggregator,
    BatchReader,
    MemoryBudget,
    Names,
    Pivoter,
    SpilledRows,
    aggregate,
    can_be_filtered,
    columns_of,
    name_list,
    whole_groups,
)
from airflow_dataflow_provider.engine import (
    ALL_COLUMNS,
    INPUT,
    Blocking,
    ColumnUse,
    Inputs,
    InvalidFlow,
    Options,
    RunContext,
    Stream,
    require_columns,
)


class Pivot(Stream):
    """Turns the values of one column into columns, with a row for each `index`. A cell that has no row is null.

    The new columns are named after those values, in their sorted order; with several `values`, as `amount_2024`.
    There can be 10,000 of them. The rows leave in no particular order.

    Args:
        on: The column whose values become columns.
        index: The column that identifies an output row, or a list of them.
        values: The column that fills the cells, or a list of them: two rows for one cell are then an error.
            To combine such rows, give an aggregation such as `pl.col("amount").sum()`, or `{name: aggregation}`.
        columns: The values of `on` to expect, in order, so that the output has the same columns whatever the data.
            Any other value is an error.

    Example:
        >>> sales = MemorySource({"shop": ["a", "a", "b", "a"], "year": [2024, 2025, 2025, 2025], "n": [1, 2, 3, 4]})
        >>> pivot = Pivot(on="year", index="shop", values=pl.col("n").sum())
        >>> by_year = sales >> pivot >> Sort("shop") >> MemoryDestination()
        >>> _ = Dataflow(sales).run()
        >>> show(by_year)
        | shop | 2024 | 2025 |
        |------|------|------|
        | a    | 1    | 6    |
        | b    | null | 3    |
    """

    blocking = Blocking.FULL
    holds_rows = summarizes = True

    def __init__(
        self,
        on: str,
        index: Names,
        values: Names | pl.Expr | Mapping[str, pl.Expr],
        *,
        columns: Sequence[Any] | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        if not isinstance(on, str):
            raise InvalidFlow(f"{self}: on= is one column's name. Join several first, with pl.concat_str.")
        if columns is not None and (not isinstance(columns, list | tuple | range) or not columns):
            raise InvalidFlow(f"{self}: columns= is a list of the values that {on!r} can have.")
        self.on = on
        self.index = name_list(index, "index")
        self.columns = None if columns is None else list(columns)
        if isinstance(values, pl.Expr):
            values = {"__value": values}
        is_aggregated = isinstance(values, Mapping)
        self.aggregations = named_expressions(values, f"{self}: values", check=expression) if is_aggregated else {}
        self.values = list(self.aggregations) or name_list(values, "values")  # type: ignore[arg-type]
        names = [on, *self.index, *self.values]
        if len(set(names)) < len(names):
            raise InvalidFlow(f"{self}: on=, index= and values= must name different columns.")

    def column_use(self, input: str, output: str) -> ColumnUse:
        keys = [self.on, *self.index]
        reads = columns_read(self.aggregations.values(), keys) if self.aggregations else [*keys, *self.values]
        return ColumnUse(reads, writes=ALL_COLUMNS, passes={name: name for name in self.index})

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[pl.DataFrame]:
        reader, budget = BatchReader(inputs[INPUT]), MemoryBudget(context)
        keys, schema = [*self.index, self.on], reader.empty.schema
        require_columns(schema, keys if self.aggregations else [*keys, *self.values])
        dtype = schema[self.on]
        if dtype == pl.Null and self.columns is None and not reader.has_rows():
            return  # Only rows could name its columns.
        if dtype == pl.Null and self.columns is not None:
            dtype = pl.Series(self.columns).dtype
            reader = BatchReader(batch.cast({self.on: dtype}) for batch in iter(reader))
            schema = reader.empty.schema
        pivoter = Pivoter(self.on, self.index, self.values, self.columns, dtype)
        rows = map(pivoter.note, reader)
        if self.aggregations:
            aggregator, exprs = Aggregator(self.aggregations, keys, schema), self.aggregations.values()
            narrowed = BatchReader(map(aggregator.narrow, rows))
            is_simple = all(can_be_filtered(expr, schema) for expr in exprs)
            held = narrowed.take_all(budget.chunk_bytes // 2) if is_simple else None
            if held is not None and pivoter.is_narrow:
                yield pivoter.aggregate_narrow(held, exprs)
                return
            cells = aggregate(narrowed if held is None else [held], aggregator, budget)
        else:
            cells = (columns_of(batch, [*keys, *self.values]) for batch in rows)
        # No group comes out before every row has gone in, so by then all the columns are known.
        for groups in whole_groups(cells, self.index, budget):
            yield from pivoter.widen(pivoter.load(groups) if isinstance(groups, SpilledRows) else groups, budget)
