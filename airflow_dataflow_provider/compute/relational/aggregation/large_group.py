"""One group that does not fit in memory."""

from __future__ import annotations

import math
from collections.abc import Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.aggregation.plan import Plan, group
from airflow_dataflow_provider.compute.relational.aggregation.splitting import Ranked
from airflow_dataflow_provider.compute.relational.keys import SortOrder, columns_of
from airflow_dataflow_provider.compute.relational.spilling import Pages, Room, sort_batches
from airflow_dataflow_provider.compute.relational.spilling.changes import with_key_starts
from airflow_dataflow_provider.engine import format_bytes, size_of

_VALUE = "value"


def aggregate_large_group(rows: Pages, state: pl.DataFrame, plan: Plan, room: Room) -> pl.DataFrame:
    """Its row of the result, given the `state` of its folds."""
    ranked = {name: each for split in plan.splits.values() if split for name, each in split.ranked.items()}
    state = state.with_columns([_read_off(each, rows, room).alias(name) for name, each in ranked.items()])
    unsplit = {name: _in_memory(name, rows, plan, room) for name, split in plan.splits.items() if split is None}
    return plan.finish(state, unsplit)


def _read_off(ranked: Ranked, rows: Pages, room: Room) -> pl.Series:
    count = 0

    def values() -> Iterator[pl.DataFrame]:
        nonlocal count
        for page in rows:
            column = page.select(ranked.values.alias(_VALUE))
            column = column.unique() if ranked.quantile is None else column.drop_nulls()
            count += column.height
            yield column

    batches = sort_batches(values(), SortOrder(_VALUE), room)
    if ranked.quantile is None:
        return pl.Series([sum(starts.sum() for _, starts in with_key_starts(batches, [_VALUE]))])
    neighbours: list[pl.DataFrame] = []
    passed, place = 0, 0.0
    for batch in batches:  # By the first of them, every value is counted.
        place = ranked.quantile * max(count - 1, 0)
        if not neighbours or passed + batch.height > math.floor(place):
            neighbours.append(batch[max(math.floor(place) - passed, 0) : math.ceil(place) + 1 - passed])
        passed += batch.height
        if passed > math.ceil(place):
            break
    return pl.concat(neighbours).select(pl.col(_VALUE).quantile(place % 1, ranked.method)).to_series()


def _in_memory(name: str, rows: Pages, plan: Plan, room: Room) -> pl.Series:
    """An aggregation that nothing is known about needs all its values at once."""
    expr = plan.aggregations[name]
    needed = plan.columns_for([expr], plan.by)
    values = pl.concat([columns_of(page, needed) for page in rows], rechunk=False)
    if size_of(values) > max(room.context.memory_budget, room.chunk_bytes):
        room.context.log.warning(
            "%s: %r needs a whole group at once, which takes %s: more than its share of memory_limit",
            room.context.name,
            name,
            format_bytes(size_of(values)),
        )
    return group(values, plan.by, {name: expr})[name]
