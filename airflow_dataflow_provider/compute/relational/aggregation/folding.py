"""Aggregations that need only a state for each group."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import cast

import polars as pl

from airflow_dataflow_provider.compute.relational.aggregation.plan import Plan
from airflow_dataflow_provider.compute.relational.keys import Cursor, SortOrder, columns_of
from airflow_dataflow_provider.compute.relational.spilling import (
    Feed,
    Partitioner,
    Pile,
    Room,
    ascends,
    while_ascending,
)
from airflow_dataflow_provider.engine import size_of

Batches = Iterable[pl.DataFrame]

FIRST_CHUNK_BYTES = 8 * 2**20
_ASCENDING_CHUNK_BYTES = 32 * 2**20
_ROWS_A_GROUP = 8
"""Folding a chunk with fewer rows to a group than this saves little."""


def fold(feed: Feed, plan: Plan, room: Room) -> Iterator[pl.DataFrame]:
    """The result for a feed that has rows."""
    has_many_groups = bool(plan.by) and _count_groups(feed.peek(), plan) * _ROWS_A_GROUP > feed.peek().height
    if has_many_groups and ascends(feed.peek()[plan.by[0]]):
        yield from map(plan.finish, _states_of_ascending(feed, plan, room))
    elif has_many_groups and (rows := feed.take_all(room.chunk_bytes)) is not None:
        yield plan.whole(rows)  # One pass is quicker than folding and then merging.
    else:
        yield from map(plan.finish, states_of(feed, plan, room))


def states_of(feed: Feed, plan: Plan, room: Room) -> Iterator[pl.DataFrame]:
    """One state for each group."""
    return _merged(_started(feed, plan, room), plan, room)


def _states_of_ascending(feed: Feed, plan: Plan, room: Room) -> Iterator[pl.DataFrame]:
    """While the first key ascends, only the groups at a chunk's two ends need merging."""
    with room.context.spool() as spool:
        settled = Pile(spool, room)

        def unsettled() -> Iterator[pl.DataFrame]:
            order, ascending = SortOrder(plan.by[0]), Feed(while_ascending(feed, plan.by[0]))
            while (rows := ascending.take(min(_ASCENDING_CHUNK_BYTES, room.chunk_bytes))).height:
                inner = Cursor(iter([rows]), order)
                head = inner.take_through(order.key_at(rows, 0))
                settled.add(plan.start(inner.take_before(order.key_at(rows, -1))))
                yield plan.start(head.vstack(inner.rows))
            if feed.has_rows():
                yield from itertools.chain(settled.drain(), _started(feed, plan, room))

        yield from _merged(unsettled(), plan, room)
        yield from settled.drain()


def _started(feed: Feed, plan: Plan, room: Room) -> Iterator[pl.DataFrame]:
    size, most = FIRST_CHUNK_BYTES, room.chunk_bytes // 2  # The states of earlier rows are held meanwhile.
    while (rows := feed.take(size := min(size, most))).height:
        states = plan.start(rows)
        if states.height * _ROWS_A_GROUP > rows.height:
            size *= _ROWS_A_GROUP
        del rows
        yield states
        del states


def _merged(states: Batches, plan: Plan, room: Room) -> Iterator[pl.DataFrame]:
    """One state for each group. They are merged as they pile up, and spilled once that no longer makes room."""
    feed = Feed(states)
    held = feed.take(room.chunk_bytes)
    while not feed.ended and _count_groups(held, plan) <= max(1, held.height // 2):
        held = plan.merge(held)
        held = pl.concat([held, feed.take(room.chunk_bytes - size_of(held))], rechunk=False)
    if feed.ended:
        yield plan.merge(held)
        return
    feed.give_back(held)
    del held
    with Partitioner(room, states) as partitioner:
        *parts, hot = partitioner.deal(feed, plan.by)
        for (part,) in [*partitioner.joined(parts), *partitioner.joined([hot])]:
            yield from _merged(part, plan, room.deeper())


def _count_groups(rows: pl.DataFrame, plan: Plan) -> int:
    """An estimate."""
    return cast(int, columns_of(rows, plan.by).hash_rows().approx_n_unique()) if plan.by else 1
