"""A plan applied to a stream."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.aggregation.large_group import aggregate_large_group
from airflow_dataflow_provider.aggregation.plan import Plan
from airflow_dataflow_provider.engine import size_of
from airflow_dataflow_provider.keys import SortOrder, columns_of
from airflow_dataflow_provider.spilling import Feed, Pages, Partitioner, Room, whole_groups

Batches = Iterable[pl.DataFrame]

_FIRST_CHUNK_BYTES = 8 * 2**20
_GROWTH = 4
_ROWS_A_GROUP = 3
"""Folding a chunk with fewer rows to a group than this is not worth it, so the next is larger."""


def aggregate(batches: Batches, plan: Plan, room: Room) -> Iterator[pl.DataFrame]:
    feed = Feed(map(plan.narrow, batches))
    if (rows := feed.take_all(min(room.chunk_bytes, _FIRST_CHUNK_BYTES))) is not None:
        yield plan.whole(rows)
    elif plan.only_folds:
        yield from map(plan.finish, _merged(_states(feed, plan, room), plan, room))
    else:
        for groups in whole_groups(feed, plan.by, room):
            if isinstance(groups, Pages):
                (state,) = _merged(_states(Feed(groups), plan, room.deeper()), plan, room.deeper())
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
        if open_key is not None and (count := order.span(batch, open_key)[1]):
            yield (number, True), batch.head(count)
            batch = batch.slice(count)
        if batch.height:
            number, open_key = number + 1, order.key_at(batch, -1)
            if count := order.span(batch, open_key)[0]:
                yield (number, False), batch.head(count)
            yield (number, True), batch.slice(count)


def _states(feed: Feed, plan: Plan, room: Room) -> Iterator[pl.DataFrame]:
    size = _FIRST_CHUNK_BYTES
    while (rows := feed.take(size := min(size, room.chunk_bytes))).height:
        states = plan.start(rows)
        if states.height * _ROWS_A_GROUP > rows.height:
            size *= _GROWTH
        del rows
        yield states


def _merged(states: Batches, plan: Plan, room: Room) -> Iterator[pl.DataFrame]:
    """One state for each group. They are merged as they pile up, and spilled once that no longer makes room."""
    feed = Feed(states)
    held = feed.take(room.chunk_bytes)
    while not feed.ended and _would_halve(held, plan):
        held = plan.merge(held)
        held = pl.concat([held, feed.take(room.chunk_bytes - size_of(held))], rechunk=False)
    if feed.ended:
        yield plan.merge(held)
        return
    with Partitioner(room, states) as partitioner:
        *parts, hot = partitioner.deal(itertools.chain([held], feed), plan.by)
        del held
        for part in [*partitioner.joined(parts), *partitioner.joined([hot])]:
            yield from _merged(part, plan, room.deeper())


def _would_halve(states: pl.DataFrame, plan: Plan) -> bool:
    groups = columns_of(states, plan.by).hash_rows().approx_n_unique() if plan.by else 1
    return groups <= max(1, states.height // 2)
