from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.spilling.feed import Feed
from airflow_dataflow_provider.compute.relational.spilling.pages import PAGE_BYTES, Pages
from airflow_dataflow_provider.compute.relational.spilling.room import Room
from airflow_dataflow_provider.compute.relational.spilling.text import TextGuard
from airflow_dataflow_provider.engine import Page, Spool, size_of


class Pile:
    """Batches to take back once. Two chunks' worth stay in memory as they are."""

    def __init__(self, spool: Spool, room: Room) -> None:
        self._spool = spool
        self._context = room.context
        self._free = 2 * room.chunk_bytes
        self._guard = TextGuard(0)
        self._entries: collections.deque[pl.DataFrame | Page] = collections.deque()

    def add(self, batch: pl.DataFrame) -> None:
        if batch.height:
            self._free -= size_of(batch)
            self._entries.append(self._guard.admit(batch) if self._free > 0 else self._spool.append(batch))

    def drain(self) -> Iterator[pl.DataFrame]:
        while self._entries:
            self._context.check()
            entry = self._entries.popleft()
            yield self._spool.read(entry) if isinstance(entry, Page) else entry


@contextlib.contextmanager
def store(batches: Iterable[pl.DataFrame], room: Room) -> Iterator[Pages]:
    """Put a stream on disk for the length of the block."""
    feed = Feed(batches)
    with room.context.spool() as spool:
        pages = Pages(spool, feed.empty, room.context)
        for chunk in feed.chunks(min(room.chunk_bytes, PAGE_BYTES)):
            pages.extend(chunk)
            del chunk
        yield pages
