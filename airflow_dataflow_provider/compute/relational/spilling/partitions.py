"""Rows dealt into parts by key, so that each part can be worked on alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import polars as pl

from airflow_dataflow_provider.compute.relational.keys import numbered
from airflow_dataflow_provider.compute.relational.spilling.feed import Feed
from airflow_dataflow_provider.compute.relational.spilling.pages import Pages, gathered
from airflow_dataflow_provider.compute.relational.spilling.room import Room
from airflow_dataflow_provider.compute.relational.spilling.store import store

_MOST_PARTS = 64
_JOINED_BYTES = 8 * 2**20
_SAMPLE_ROWS = 512
_HOT_SHARE = 1 / 16


class Partitioner:
    """Deals one or more streams onto disk. Equal keys land in the same part of each, in their order of arrival.

    No hash can split one key. So a frequent one gets the last part to itself, for the caller to treat apart; every
    other part is smaller than the whole, and can be dealt again in a deeper room.
    """

    def __init__(self, room: Room, source: object = None, most_parts: int = _MOST_PARTS) -> None:
        """Where the `source` is a part of an earlier deal, its size tells how many parts will do."""
        self._room = room
        needed = 2 + 2 * source.size // room.chunk_bytes if isinstance(source, Pages) else most_parts
        self._wanted = min(needed, most_parts)
        self._count = 0
        self._hot_key: pl.DataFrame | None = None
        self._spool = room.context.spool()

    def deal(self, batches: Iterable[pl.DataFrame], keys: Sequence[str]) -> list[Pages]:
        feed, size = Feed(batches), self._room.chunk_bytes
        if not self._count:
            self._count = self._room.pages_in_a_chunk(feed.empty.width, self._wanted)
        parts = [Pages(self._spool, feed.empty, self._room.context) for _ in range(self._count + 1)]
        while not feed.ended:
            self._deal_chunk(feed.take(size).rechunk(), keys, parts)
        return parts

    def joined(self, *streams: list[Pages]) -> Iterator[list[Pages]]:
        """The parts that have rows, with the pages of each stream. Small ones come together: each costs a query."""
        most = min(self._room.chunk_bytes // 2, _JOINED_BYTES)
        groups: list[list[Pages]] = []
        for part in zip(*streams, strict=True):
            if size := sum(each.size for each in part):
                if not groups or size + sum(each.size for each in groups[-1]) > most:
                    groups.append([Pages(self._spool, each.empty, self._room.context) for each in part])
                for group, each in zip(groups[-1], part, strict=True):
                    group.pages += each.pages
        return iter(groups)

    def _deal_chunk(self, chunk: pl.DataFrame, keys: Sequence[str], parts: list[Pages]) -> None:
        if chunk.height:
            numbers = self._part_numbers(numbered(chunk, keys))
            rows = numbers.to_frame("part").with_row_index().group_by("part").agg("index")
            for number, page in zip(rows["part"], gathered(chunk, rows["index"]), strict=True):
                parts[number].append(page)

    def _part_numbers(self, keys: pl.DataFrame) -> pl.Series:
        hashes = keys.hash_rows(seed=self._room.depth)
        if self._hot_key is None:
            sample = hashes.gather_every(max(1, len(hashes) // _SAMPLE_ROWS))
            commonest, count = sample.value_counts(sort=True).row(0)
            is_hot = count >= len(sample) * _HOT_SHARE or self._room.depth > 1
            self._hot_key = keys[hashes.eq(commonest).arg_true().head(int(is_hot))]
        numbers = hashes // 2**32 % self._count  # Polars' own tables use these hashes' other bits.
        if self._hot_key.height:
            matches = keys.select(pl.all_horizontal(pl.col(key.name).eq_missing(key) for key in self._hot_key))
            numbers = numbers.set(matches.to_series(), self._count)
        return numbers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._spool.close()


def whole_groups(batches: Iterable[pl.DataFrame], keys: Sequence[str], room: Room) -> Iterator[pl.DataFrame | Pages]:
    """Frames that fit in memory and split no group; and as `Pages`, each single group that is too large for that."""
    feed = Feed(batches)
    if (rows := feed.take_all(room.chunk_bytes)) is not None:
        yield rows
    elif not keys:
        with store(feed, room) as pages:
            yield _loaded_if_small(pages, room)
    else:
        with Partitioner(room, batches) as partitioner:
            *parts, hot = partitioner.deal(feed, keys)
            for (part,) in partitioner.joined(parts):
                yield from whole_groups(part, keys, room.deeper())
            yield _loaded_if_small(hot, room)


def _loaded_if_small(group: Pages, room: Room) -> pl.DataFrame | Pages:
    return group if group.size > room.deeper().chunk_bytes else pl.concat(group, rechunk=False)
