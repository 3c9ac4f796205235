from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.engine import INPUT, Inputs, Options, RunContext, Stream, require_columns, size_of
from airflow_dataflow_provider.keys import Names, SortOrder, columns_of, name_list
from airflow_dataflow_provider.spilling import (
    Feed,
    Pages,
    Partitioner,
    Room,
    TextGuard,
    ascends,
    detach,
    while_ascending,
)

_PROMPT_KEYS = 2**16
_GROWTH = 7
_FEW_COLUMNS = 2
_FEW_VALUES = 20_000
_WIDE_ROW_BYTES = 128
_MOST_PARTS = 128
_ASCENDING_BYTES = 16 * 2**20


class Distinct(Stream):
    """Keeps the first row of each key. Null equals null here, and NaN equals NaN.

    New rows leave with their batch until there are 65,536 keys, and then in growing steps. Once the keys outgrow
    memory, the remaining rows may wait for the input to end, and leave in no particular order.

    Args:
        on: The key column, or a list of them. By default, the whole row.

    Example:
        >>> visits = MemorySource({"user": ["ann", "bo", "ann"], "page": ["home", "cart", "help"]})
        >>> first_visits = visits >> Distinct(on="user") >> MemoryDestination()
        >>> _ = Dataflow(visits).run()
        >>> show(first_visits)
        | user | page |
        |------|------|
        | ann  | home |
        | bo   | cart |
    """

    holds_rows = True

    def __init__(self, on: Names | None = None, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.on = None if on is None else name_list(on, "on")

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[pl.DataFrame]:
        feed = Feed(inputs[INPUT])
        keys = self.on or feed.empty.columns
        require_columns(feed.empty.schema, keys)
        yield feed.empty
        if keys:
            yield from _unseen(feed, [columns_of(feed.empty, keys)], Room(context))


def _unseen(batches: Iterable[pl.DataFrame], seen_keys: Iterable[pl.DataFrame], room: Room) -> Iterator[pl.DataFrame]:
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
                yield from _unseen(part, seen_part, room.deeper())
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
    is_new = _is_first(seen.vstack(columns_of(rows, seen.columns))).slice(seen.height)
    return rows if is_new.all() else rows.filter(is_new)


def _is_first(keys: pl.DataFrame) -> pl.Series:
    """Whether each row is the first with its values."""
    if keys.width <= _FEW_COLUMNS or keys.width * keys.height < _FEW_VALUES:
        return _is_first_by_value(keys)
    # Comparing many columns is slow, and needless for a row whose hash no other has.
    hashes, is_first = keys.hash_rows(), pl.Series([True]).new_from_index(0, keys.height)
    ordered = hashes.to_numpy(writable=True)
    ordered.sort()  # NumPy does this in a fraction of the time that a hash table takes.
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return is_first
    if len(repeated) > keys.height // 2:
        return _is_first_by_value(keys)
    suspects = hashes.is_in(pl.Series(repeated).implode())
    return is_first.scatter(suspects.arg_true(), _is_first_by_value(keys.filter(suspects)))


def _is_first_by_value(keys: pl.DataFrame) -> pl.Series:
    is_plain = keys.width == 1 and not keys.dtypes[0].is_nested()
    return (keys.to_series() if is_plain else keys.to_struct()).is_first_distinct()
