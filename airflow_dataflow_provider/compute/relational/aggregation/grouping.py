"""A plan applied to a stream."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.aggregation.folding import FIRST_CHUNK_BYTES, fold, states_of
from airflow_dataflow_provider.compute.relational.aggregation.large_group import aggregate_large_group
from airflow_dataflow_provider.compute.relational.aggregation.plan import Plan
from airflow_dataflow_provider.compute.relational.keys import SortOrder
from airflow_dataflow_provider.compute.relational.spilling import Feed, Pages, Room, whole_groups

Batches = Iterable[pl.DataFrame]


def aggregate(batches: Batches, plan: Plan, room: Room) -> Iterator[pl.DataFrame]:
    feed = Feed(map(plan.narrow, batches))
    if (rows := feed.take_all(min(room.chunk_bytes, FIRST_CHUNK_BYTES))) is not None:
        yield plan.whole(rows)
    elif plan.only_folds:
        yield from fold(feed, plan, room)
    else:
        for groups in whole_groups(feed, plan.by, room):
            if isinstance(groups, Pages):
                (state,) = states_of(Feed(groups), plan, room.deeper())
                yield aggregate_large_group(groups, state, plan, room.deeper())
            else:
                yield plan.whole(groups)


def aggregate_presorted(batches: Batches, plan: Plan, order: SortOrder, room: Room) -> Iterator[pl.DataFrame]:
    """Give each group as soon as the next one starts."""
    for (_, is_open), pieces in itertools.groupby(_pieces(order.checked(batches), order), operator.itemgetter(0)):
        rows = (piece for _, piece in pieces)
        yield from aggregate(rows, plan, room) if is_open else [plan.whole(plan.narrow(next(rows)), in_order=True)]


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
