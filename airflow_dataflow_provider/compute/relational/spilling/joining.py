"""A hash join of any size: in memory, else part by part, and block by block where one key is too much."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.keys import Cursor, JoinLayout, SortOrder, columns_of
from airflow_dataflow_provider.compute.relational.spilling.ascending import ascends, while_ascending
from airflow_dataflow_provider.compute.relational.spilling.feed import Feed
from airflow_dataflow_provider.compute.relational.spilling.matching import RightRows
from airflow_dataflow_provider.compute.relational.spilling.merge_joining import join_sorted
from airflow_dataflow_provider.compute.relational.spilling.pages import Pages
from airflow_dataflow_provider.compute.relational.spilling.partitions import Partitioner
from airflow_dataflow_provider.compute.relational.spilling.room import Room
from airflow_dataflow_provider.compute.relational.spilling.store import store

Batches = Iterable[pl.DataFrame]

_INDEX_BYTES_A_ROW = 48
_PROBE_BYTES = 16 * 2**20


def join_batches(left: Batches, right: Batches, layout: JoinLayout, room: Room) -> Iterator[pl.DataFrame]:
    """Both sides have come through `layout`. They are feeds at first, and pages once they have been dealt."""
    feed = Feed(right)
    if (rows := feed.take_all(room.chunk_bytes, _most_rows(room))) is not None:
        rows = rows.rechunk()
        yield from _in_memory(left, rows, layout, room)
    elif not layout.keys:
        with store(feed, room) as right_pages, store(left, room) as left_pages:
            yield from _of_one_key(left_pages, right_pages, layout, room.deeper())
    elif isinstance(left, Feed) and _may_merge(left, feed, layout):
        yield from _merged(left, feed, layout, room)
    else:
        with Partitioner(room, right) as partitioner:
            yield from _part_by_part(left, feed, partitioner, layout, room)


def _part_by_part(
    left: Batches, right: Batches, partitioner: Partitioner, layout: JoinLayout, room: Room
) -> Iterator[pl.DataFrame]:
    *right_parts, right_hot = partitioner.deal(right, layout.keys)
    *left_parts, left_hot = partitioner.deal(left, layout.keys)
    for left_part, right_part in zip(left_parts, right_parts, strict=True):
        yield from join_batches(left_part, right_part, layout, room.deeper())
    yield from _of_one_key(left_hot, right_hot, layout, room.deeper())


def _may_merge(left: Feed, right: Feed, layout: JoinLayout) -> bool:
    key, *others = layout.keys
    return layout.how in ("inner", "left") and not others and all(ascends(side.peek()[key]) for side in (left, right))


def _merged(left: Feed, right: Feed, layout: JoinLayout, room: Room) -> Iterator[pl.DataFrame]:
    """If all the right side ascends, the left rows need not be spilled for as long as they do too."""
    (key,), order = layout.keys, SortOrder(layout.keys)
    with store(while_ascending(right, key), room) as pages:
        if not right.has_rows():
            sides = Cursor(while_ascending(left, key), order), Cursor(iter(pages), order)
            yield from join_sorted(*sides, layout, order, room)
            if not left.has_rows():
                return
        with Partitioner(room) as partitioner:
            yield from _part_by_part(left, itertools.chain(pages, right), partitioner, layout, room)


def _in_memory(left: Batches, right: pl.DataFrame, layout: JoinLayout, room: Room) -> Iterator[pl.DataFrame]:
    held = RightRows(right, layout, room)
    if isinstance(left, Pages):  # They are small, and each step has its overhead.
        left = Feed(left).chunks(min(room.chunk_bytes, _PROBE_BYTES))
    for batch in left:
        yield from held.joined(batch)
    yield held.unused()


def _of_one_key(left: Pages, right: Pages, layout: JoinLayout, room: Room) -> Iterator[pl.DataFrame]:
    """Either every row matches every other, or none does."""
    if not (left.pages and right.pages) or any(map(pl.Series.has_nulls, columns_of(next(iter(right)), layout.keys))):
        yield from map(layout.padded, left if layout.keeps_left else ())
        yield from map(layout.padded, right if layout.keeps_right else ())
    elif layout.how == "semi":
        yield from left
    elif layout.how != "anti":
        for block in Feed(right).chunks(room.chunk_bytes, _most_rows(room)):
            if block.height:
                yield from _in_memory(left, block, layout, room)


def _most_rows(room: Room) -> int:
    return max(1, room.chunk_bytes // _INDEX_BYTES_A_ROW)
