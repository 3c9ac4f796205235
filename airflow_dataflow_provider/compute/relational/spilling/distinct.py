"""The first row of each key, among any number of rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.keys import SortOrder, columns_of
from airflow_dataflow_provider.compute.relational.keys.repeats import first_of_its_values
from airflow_dataflow_provider.compute.relational.spilling.ascending import ascends, while_ascending
from airflow_dataflow_provider.compute.relational.spilling.feed import Feed
from airflow_dataflow_provider.compute.relational.spilling.pages import Pages
from airflow_dataflow_provider.compute.relational.spilling.partitions import Partitioner
from airflow_dataflow_provider.compute.relational.spilling.room import Room
from airflow_dataflow_provider.compute.relational.spilling.text import TextGuard, detach
from airflow_dataflow_provider.engine import size_of

_PROMPT_KEYS = 2**16
_GROWTH = 7
_WIDE_ROW_BYTES = 128
_MOST_PARTS = 128
_ASCENDING_BYTES = 16 * 2**20


def unseen(batches: Iterable[pl.DataFrame], seen_keys: Iterable[pl.DataFrame], room: Room) -> Iterator[pl.DataFrame]:
    """The first row of each key that is not among `seen_keys`."""
    feed, known = Feed(batches), Feed(seen_keys)
    keys = known.empty.columns
    seen, guard = known.take(room.chunk_bytes), TextGuard(room.chunk_bytes // 2)
    # The table that finds the repeats is small beside wide rows, so twice as many of them fit.
    is_wide = room.depth and size_of(feed.peek()) > feed.peek().height * _WIDE_ROW_BYTES
    size = room.chunk_bytes * (2 if is_wide else 1)
    # Each step looks at every key so far, so the steps grow with them. Spilled rows have no reason to hurry.
    while known.ended and not feed.ended and size_of(seen) <= room.chunk_bytes // 2:
        step = math.inf if room.depth else _GROWTH * seen.height if seen.height > _PROMPT_KEYS else 0
        rows = feed.take(size, step)
        yield (rows := _new(rows, seen))
        if rows.height and not feed.ended:
            seen = pl.concat([seen, guard.admit(columns_of(rows, keys))], rechunk=seen.height < _PROMPT_KEYS)
        del rows
    if feed.ended:
        return
    with Partitioner(room, batches, _MOST_PARTS) as partitioner:
        with room.context.spool() as spool:
            every_key: Iterable[pl.DataFrame] = itertools.chain([seen], known)
            if not room.depth and seen.height and ascends(seen[keys[0]]):
                every_key = Pages(spool, known.empty, room.context)
                every_key.extend(seen)
                seen = _highest(seen)
                yield from _unseen_while_ascending(feed, seen, every_key, room)
                if not feed.has_rows():
                    return
            del seen, guard
            *seen_parts, seen_hot = partitioner.deal(every_key, keys)
            del every_key
        *parts, hot = partitioner.deal(itertools.chain([feed.empty], feed), keys)
        for part, seen_part in partitioner.joined(parts, seen_parts):
            if part.pages:
                yield from unseen(part, seen_part, room.deeper())
        if not seen_hot.pages:
            yield next(iter(hot)).head(1)


def _unseen_while_ascending(feed: Feed, seen: pl.DataFrame, every_key: Pages, room: Room) -> Iterator[pl.DataFrame]:
    """Only the keys with the highest first column can come again. All are kept on disk, in case the order breaks."""
    ascending = Feed(while_ascending(feed, seen.columns[0], after=seen))
    while not ascending.ended and size_of(seen) <= room.chunk_bytes // 2:
        yield (rows := _new(ascending.take(min(room.chunk_bytes, _ASCENDING_BYTES)), seen))
        every_key.extend(keys := columns_of(rows, seen.columns))
        seen = _highest(seen.vstack(keys))


def _highest(keys: pl.DataFrame) -> pl.DataFrame:
    """The last of some ascending keys, as many as have the same first column."""
    order = SortOrder(keys.columns[0])
    return detach(keys.slice(order.count_before(keys, order.key_at(keys, -1))))


def _new(rows: pl.DataFrame, seen: pl.DataFrame) -> pl.DataFrame:
    is_new = first_of_its_values(seen.vstack(columns_of(rows, seen.columns))).slice(seen.height)
    return rows if is_new.all() else rows.filter(is_new)
