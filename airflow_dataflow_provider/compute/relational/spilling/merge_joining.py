"""A join of two sorted streams, a piece of each at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.keys import Cursor, JoinLayout, SortOrder
from airflow_dataflow_provider.compute.relational.keys.order import has_null
from airflow_dataflow_provider.compute.relational.spilling.feed import Feed
from airflow_dataflow_provider.compute.relational.spilling.matching import RightRows
from airflow_dataflow_provider.compute.relational.spilling.room import Room
from airflow_dataflow_provider.compute.relational.spilling.store import store

Batches = Iterable[pl.DataFrame]


def join_sorted(
    left: Cursor, right: Cursor, layout: JoinLayout, order: SortOrder, room: Room
) -> Iterator[pl.DataFrame]:
    while left.fill() and right.fill():
        key = min(left.last_key, right_end := right.last_key)
        if key < right_end and not layout.keeps_right:
            # All that the left batch can match is here. The rows of its last key stay, for the next one.
            held = RightRows(right.rows.head(order.count_through(right.rows, key)), layout, room)
            yield from held.joined(left.take(left.rows.height), in_runs=True)
            right.take_before(key)
            continue
        left_rows, right_rows = left.take_before(key), right.take_before(key)
        if left_rows.height and right_rows.height:
            held = RightRows(right_rows, layout, room)
            yield from _interleaved(held.joined(left_rows, in_runs=True), held.unused(), order)
        else:
            yield from _unmatched([left_rows], [right_rows], layout)
        # The key at the cut may go on through any number of batches, on both sides.
        if not has_null(key) and left.is_at(key) and right.is_at(key):
            yield from _every_pair(left.take_group(key), right.take_group(key), layout, room)
        else:
            yield from _unmatched(left.take_group(key), right.take_group(key), layout)
    yield from _unmatched(left.take_rest(), right.take_rest(), layout)


def _interleaved(joined: Batches, unused: pl.DataFrame, order: SortOrder) -> Iterator[pl.DataFrame]:
    """The right rows without a match belong among the others."""
    waiting = Cursor(iter([unused]), order)
    for rows in joined:
        if waiting.fill() and (earlier := waiting.take_before(order.key_at(rows, -1))).height:
            rows = order.sort(rows.vstack(earlier))
        yield rows
    yield from waiting.take_rest()


def _unmatched(lefts: Batches, rights: Batches, layout: JoinLayout) -> Iterator[pl.DataFrame]:
    """Rows that are not kept are read too, for their order to be checked."""
    yield from (layout.padded(rows) for rows in lefts if layout.keeps_left and rows.height)
    yield from (layout.padded(rows) for rows in rights if layout.keeps_right and rows.height)


def _every_pair(lefts: Batches, rights: Batches, layout: JoinLayout, room: Room) -> Iterator[pl.DataFrame]:
    """Pair all the rows of one key, in the left's order. Only the right's are held: past a batch's size, on disk."""
    feed = Feed(rights)
    if (few := feed.take_all(room.batch_bytes)) is not None:
        held = RightRows(few, layout, room)
        for rows in lefts:
            yield from held.joined(rows)
        return
    with store(feed, room) as pages:
        for rows in lefts:
            for row in rows.iter_slices(1):
                for page in pages:
                    yield from RightRows(page, layout, room).joined(row)
