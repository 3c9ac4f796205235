"""A hash join of any size: in memory, else part by part, and block by block where one key is too much."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from airflow_dataflow_provider.keys import JoinLayout, columns_of
from airflow_dataflow_provider.keys.index import MISS
from airflow_dataflow_provider.spilling.feed import Feed
from airflow_dataflow_provider.spilling.matching import RightRows
from airflow_dataflow_provider.spilling.partitions import Partitioner
from airflow_dataflow_provider.spilling.room import Room
from airflow_dataflow_provider.spilling.store import Pages, store

Batches = Iterable[pl.DataFrame]

_INDEX_BYTES_A_ROW = 48
_PROBE_BYTES = 16 * 2**20


def join_batches(left: Batches, right: Batches, layout: JoinLayout, room: Room) -> Iterator[pl.DataFrame]:
    """Both sides have come through `layout`."""
    left, right = Feed(left), Feed(right)
    return _Join(layout, left.empty, right.empty).of_any_size(left, right, room)


class _Join:
    def __init__(self, layout: JoinLayout, left: pl.DataFrame, right: pl.DataFrame) -> None:
        self._layout = layout
        self._how = layout.how
        self._columns = layout.join(left, right).schema

    def of_any_size(self, left: Batches, right: Batches, room: Room) -> Iterator[pl.DataFrame]:
        feed = Feed(right)
        if (rows := feed.take_all(room.chunk_bytes, self._most_rows(room))) is not None:
            rows = rows.rechunk()
            yield from self._in_memory(left, rows, room)
        elif self._layout.keys:
            with Partitioner(room, right) as partitioner:
                *right_parts, right_hot = partitioner.deal(feed, self._layout.keys)
                *left_parts, left_hot = partitioner.deal(left, self._layout.keys)
                for left_part, right_part in zip(left_parts, right_parts, strict=True):
                    yield from self.of_any_size(left_part, right_part, room.deeper())
                yield from self._of_one_key(left_hot, right_hot, room.deeper())
        else:
            with store(feed, room) as right_pages, store(left, room) as left_pages:
                yield from self._of_one_key(left_pages, right_pages, room.deeper())

    def _in_memory(self, left: Batches, right: pl.DataFrame, room: Room) -> Iterator[pl.DataFrame]:
        if (is_null := self._has_null_key(right)) is not None:
            yield from self._lone_right([right.filter(is_null)])
            right = right.filter(~is_null)
        held = RightRows(right, self._layout, room)
        if isinstance(left, Pages):  # They are small, and each step has its overhead.
            left = Feed(left).chunks(min(room.chunk_bytes, _PROBE_BYTES))
        for batch in left:
            found = held.find(batch)
            if self._how == "semi":
                yield batch.filter(pl.Series(found != MISS))
            elif self._how != "anti":
                yield from held.pairs(batch, found)
            if self._how in ("left", "full", "anti") and np.any(found == MISS):
                yield from self._lone_left([batch.filter(pl.Series(found == MISS))])
        if self._how in ("right", "full"):
            yield from self._lone_right([held.unused()])

    def _of_one_key(self, left: Pages, right: Pages, room: Room) -> Iterator[pl.DataFrame]:
        """Either every row matches every other, or none does."""
        if not (left.pages and right.pages) or self._has_null_key(next(iter(right))) is not None:
            yield from itertools.chain(self._lone_left(left), self._lone_right(right))
        elif self._how == "semi":
            yield from left
        elif self._how != "anti":
            for block in Feed(right).chunks(room.chunk_bytes, self._most_rows(room)):
                if block.height:
                    yield from self._in_memory(left, block, room)

    def _lone_left(self, batches: Batches) -> Batches:
        return map(self._padded, batches) if self._how in ("left", "full", "anti") else ()

    def _lone_right(self, batches: Batches) -> Batches:
        return map(self._padded, batches) if self._how in ("right", "full") else ()

    def _padded(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows of one side, with nulls for the other's columns."""
        own = {column.name: column for column in rows}
        return pl.DataFrame(
            {
                name: own[name] if name in own else pl.Series(dtype=dtype).clear(rows.height)
                for name, dtype in self._columns.items()
            }
        )

    def _has_null_key(self, rows: pl.DataFrame) -> pl.Series | None:
        """A mask of such rows, or None where there are none."""
        keys = columns_of(rows, self._layout.keys)
        if not any(key.has_nulls() for key in keys):
            return None
        return keys.select(pl.any_horizontal(pl.all().is_null())).to_series()

    def _most_rows(self, room: Room) -> int:
        return max(1, room.chunk_bytes // _INDEX_BYTES_A_ROW)
