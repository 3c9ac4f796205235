"""Aggregates a stream of any size: by folding rows in as they arrive if it can, else by whole groups."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator
from typing import cast

import polars as pl

from airflow_dataflow_provider.compute.relational.aggregator import Aggregator, group
from airflow_dataflow_provider.compute.relational.frames import Batches, columns_of
from airflow_dataflow_provider.compute.relational.memory import MemoryBudget
from airflow_dataflow_provider.compute.relational.order import Cursor, SortOrder, with_key_starts
from airflow_dataflow_provider.compute.relational.partials import Ranked
from airflow_dataflow_provider.compute.relational.reader import BatchReader, ascends, while_ascending
from airflow_dataflow_provider.compute.relational.sort import sort_batches
from airflow_dataflow_provider.compute.relational.spill import Partitioner, SpilledRows, SpillQueue, whole_groups
from airflow_dataflow_provider.engine import compact, format_bytes, size_of

FIRST_CHUNK_BYTES = 8 * 2**20
_ASCENDING_CHUNK_BYTES = 32 * 2**20
_ROWS_PER_GROUP = 8
"""Folding a chunk with fewer rows to a group than this saves little."""
_VALUE = "value"


def aggregate(batches: Batches, aggregator: Aggregator, budget: MemoryBudget) -> Iterator[pl.DataFrame]:
    reader = BatchReader(map(aggregator.narrow, batches))
    if (rows := reader.take_all(min(budget.chunk_bytes, FIRST_CHUNK_BYTES))) is not None:
        yield aggregator.whole(rows)
    elif aggregator.only_folds:
        yield from fold(reader, aggregator, budget)
    else:
        for groups in whole_groups(reader, aggregator.by, budget):
            if isinstance(groups, SpilledRows):
                (state,) = states_of(BatchReader(groups), aggregator, budget.deeper())
                yield aggregate_large_group(groups, state, aggregator, budget.deeper())
            else:
                yield aggregator.whole(groups)


def aggregate_presorted(
    batches: Batches, aggregator: Aggregator, order: SortOrder, budget: MemoryBudget
) -> Iterator[pl.DataFrame]:
    """Give each group as soon as the next one starts."""
    for (_, is_open), pieces in itertools.groupby(_pieces(order.checked(batches), order), operator.itemgetter(0)):
        rows = (piece for _, piece in pieces)
        yield from (
            aggregate(rows, aggregator, budget)
            if is_open
            else [aggregator.whole(aggregator.narrow(next(rows)), in_order=True)]
        )


def _pieces(batches: Batches, order: SortOrder) -> Iterator[tuple[tuple[int, bool], pl.DataFrame]]:
    """Cut each batch into the end of the open group, some complete groups, and the start of the next open one."""
    number, open_key = 0, None
    for batch in batches:
        if open_key is not None and (count := order.count_through(batch, open_key)):
            yield (number, True), batch.head(count)
            batch = batch.slice(count)
        if batch.height:
            number, open_key = number + 1, order.key_at(batch, -1)
            if count := order.count_before(batch, open_key):
                yield (number, False), batch.head(count)
            yield (number, True), batch.slice(count)


def fold(reader: BatchReader, aggregator: Aggregator, budget: MemoryBudget) -> Iterator[pl.DataFrame]:
    """The result, where every aggregation folds and there are rows."""
    has_many_groups = (
        bool(aggregator.by) and _count_groups(reader.peek(), aggregator) * _ROWS_PER_GROUP > reader.peek().height
    )
    if has_many_groups and ascends(reader.peek()[aggregator.by[0]]):
        yield from map(aggregator.finish, _states_of_ascending(reader, aggregator, budget))
    elif has_many_groups and (rows := reader.take_all(budget.chunk_bytes)) is not None:
        yield aggregator.whole(rows)  # One pass is quicker than folding and then merging.
    else:
        yield from map(aggregator.finish, states_of(reader, aggregator, budget))


def states_of(reader: BatchReader, aggregator: Aggregator, budget: MemoryBudget) -> Iterator[pl.DataFrame]:
    """One state for each group."""
    return _merged(_started(reader, aggregator, budget), aggregator, budget)


def _states_of_ascending(reader: BatchReader, aggregator: Aggregator, budget: MemoryBudget) -> Iterator[pl.DataFrame]:
    """While the first key ascends, only the groups at a chunk's two ends need merging."""
    with budget.context.spool() as spool:
        settled = SpillQueue(spool, budget)

        def unsettled() -> Iterator[pl.DataFrame]:
            order, ascending = SortOrder(aggregator.by[0]), BatchReader(while_ascending(reader, aggregator.by[0]))
            while (rows := ascending.take(min(_ASCENDING_CHUNK_BYTES, budget.chunk_bytes))).height:
                inner = Cursor(iter([rows]), order)
                head = inner.take_through(order.key_at(rows, 0))
                settled.add(aggregator.start(inner.take_before(order.key_at(rows, -1))))
                yield aggregator.start(head.vstack(inner.rows))
            if reader.has_rows():
                yield from itertools.chain(settled.drain(), _started(reader, aggregator, budget))

        yield from _merged(unsettled(), aggregator, budget)
        yield from settled.drain()


def _started(reader: BatchReader, aggregator: Aggregator, budget: MemoryBudget) -> Iterator[pl.DataFrame]:
    size, most = FIRST_CHUNK_BYTES, budget.chunk_bytes // 2  # The states of earlier rows are held meanwhile.
    while (rows := reader.take(size := min(size, most))).height:
        states = aggregator.start(rows)
        if states.height * _ROWS_PER_GROUP > rows.height:
            size *= _ROWS_PER_GROUP
        del rows
        yield states
        del states


def _merged(states: Batches, aggregator: Aggregator, budget: MemoryBudget) -> Iterator[pl.DataFrame]:
    """One state for each group. They are merged as they pile up, and spilled once merging frees too little."""
    reader = BatchReader(states)
    held = reader.take(budget.chunk_bytes)
    while not reader.ended and _count_groups(held, aggregator) <= max(1, held.height // 2):
        held = aggregator.merge(held)
        held = pl.concat([held, reader.take(budget.chunk_bytes - size_of(held))], rechunk=False)
    if reader.ended:
        yield aggregator.merge(held)
        return
    reader.push_back(held)
    del held
    with Partitioner(budget, states) as partitioner:
        for part in partitioner.partition(reader, aggregator.by):
            if part.pages:
                yield from _merged(part, aggregator, budget.deeper())


def _count_groups(rows: pl.DataFrame, aggregator: Aggregator) -> int:
    """About how many groups the rows have."""
    return cast(int, columns_of(rows, aggregator.by).hash_rows().approx_n_unique()) if aggregator.by else 1


def aggregate_large_group(
    rows: SpilledRows, state: pl.DataFrame, aggregator: Aggregator, budget: MemoryBudget
) -> pl.DataFrame:
    """The row of the result for one group that does not fit in memory, given the `state` of its folds."""
    ranked = {name: each for split in aggregator.splits.values() if split for name, each in split.ranked.items()}
    state = state.with_columns([_ranked_value(each, rows, budget).alias(name) for name, each in ranked.items()])
    unsplit = {
        name: _in_memory(name, rows, aggregator, budget) for name, split in aggregator.splits.items() if split is None
    }
    return aggregator.finish(state, unsplit)


def _ranked_value(ranked: Ranked, rows: SpilledRows, budget: MemoryBudget) -> pl.Series:
    count = 0

    def values() -> Iterator[pl.DataFrame]:
        nonlocal count
        for page in rows:
            column = page.select(ranked.values.alias(_VALUE))
            column = column.unique() if ranked.quantile is None else column.drop_nulls()
            count += column.height
            yield compact(column)

    batches = sort_batches(values(), SortOrder(_VALUE), budget)
    if ranked.quantile is None:
        return pl.Series([sum(starts.sum() for _, starts in with_key_starts(batches, [_VALUE]))])
    neighbours: list[pl.DataFrame] = []
    passed, position = 0, 0.0
    for batch in batches:  # A sort reads all its input first, so `count` is final.
        position = ranked.quantile * max(count - 1, 0)
        if not neighbours or passed + batch.height > math.floor(position):
            neighbours.append(batch[max(math.floor(position) - passed, 0) : math.ceil(position) + 1 - passed])
        passed += batch.height
        if passed > math.ceil(position):
            break
    return pl.concat(neighbours).select(pl.col(_VALUE).quantile(position % 1, ranked.method)).to_series()


def _in_memory(name: str, rows: SpilledRows, aggregator: Aggregator, budget: MemoryBudget) -> pl.Series:
    """An aggregation that cannot be split needs all its values at once."""
    expr = aggregator.aggregations[name]
    needed = aggregator.columns_for([expr], aggregator.by)
    values = pl.concat([columns_of(page, needed) for page in rows], rechunk=False)
    if size_of(values) > max(budget.context.memory_budget, budget.chunk_bytes):
        budget.context.log.warning(
            "%s: %r needs a whole group at once, which takes %s: more than its share of memory_limit",
            budget.context.name,
            name,
            format_bytes(size_of(values)),
        )
    return group(values, aggregator.by, {name: expr})[name]
