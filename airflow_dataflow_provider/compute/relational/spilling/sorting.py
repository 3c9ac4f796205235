"""A stable sort of any number of rows: sorted runs on disk, merged a few pages at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.keys import SortOrder, columns_of, stacked
from airflow_dataflow_provider.compute.relational.spilling.feed import Feed
from airflow_dataflow_provider.compute.relational.spilling.pages import Pages, gathered
from airflow_dataflow_provider.compute.relational.spilling.room import Room, rows_in
from airflow_dataflow_provider.compute.relational.spilling.text import detach
from airflow_dataflow_provider.engine import Spool, size_of

_CACHE_LINE_BYTES = 64
_MOST_PAGES_A_CHUNK = 128
_LEAST_PAGES_A_STEP = 16

_Ordered = tuple[pl.DataFrame, pl.Series]
"""Rows in one piece, and the numbers of those to take, in order."""


def sort_batches(batches: Iterable[pl.DataFrame], order: SortOrder, room: Room) -> Iterator[pl.DataFrame]:
    feed = Feed(batches)
    if (rows := feed.take_all(room.chunk_bytes)) is not None:
        if not rows.height or size_of(rows) <= rows.height * _CACHE_LINE_BYTES:
            yield order.sort_narrow(rows)
        else:
            rows = rows.rechunk()
            yield from _in_batches(rows, order.places(rows), room)
        return
    with room.context.spool() as spool:
        sorter = _Sorter(order, room, spool, feed.empty)
        while not feed.ended:
            sorter.add(feed.take(room.chunk_bytes).rechunk())
        yield from sorter.merge_all()


class _Run(Pages):
    """Sorted rows, with the first key of each page kept in memory."""

    first_keys: pl.DataFrame


class _Sorter:
    def __init__(self, order: SortOrder, room: Room, spool: Spool, empty: pl.DataFrame) -> None:
        self._order = order
        self._room = room
        self._spool = spool
        self._empty = empty
        self._runs: list[_Run] = []
        self._pages_a_chunk = room.deeper().pages_in_a_chunk(empty.width, _MOST_PAGES_A_CHUNK)
        self._page_bytes = room.deeper().chunk_bytes // self._pages_a_chunk
        # A merge holds what is left of a page of each run, a chunk of new pages, and a copy of both.
        self._fan_in = self._pages_a_chunk * 3 // 2

    def add(self, rows: pl.DataFrame) -> None:
        if rows.height:
            self._runs.append(self._new_run())
            self._write(self._runs[-1], rows, self._order.places(rows))

    def merge_all(self) -> Iterator[pl.DataFrame]:
        runs, start = self._runs, 0
        while (excess := len(runs) - self._fan_in) > 0:
            start = start if start + 1 < len(runs) else 0
            end = start + min(self._fan_in, excess + 1)  # Only neighbours, which keeps the sort stable.
            merged = self._new_run()
            for rows, places in self._merge(runs[start:end]):
                self._write(merged, rows, places)
                del rows
            runs[start:end] = [merged]
            start += 1
        if not runs:
            yield self._empty
            return
        for rows, places in self._merge(runs):
            yield from _in_batches(rows, places, self._room)
            del rows

    def _new_run(self) -> _Run:
        run = _Run(self._spool, self._empty, self._room.context)
        run.first_keys = columns_of(self._empty, self._order.by)
        return run

    def _write(self, run: _Run, rows: pl.DataFrame, places: pl.Series) -> None:
        count = rows_in(self._page_bytes, rows)
        for page in gathered(rows, _slices(places, count)):
            run.append(page)
        run.first_keys = run.first_keys.vstack(detach(columns_of(rows, self._order.by)[places.gather_every(count)]))

    def _merge(self, runs: list[_Run]) -> Iterator[_Ordered]:
        """Read pages in the order of their first keys. What sorts before the next page's first row is final."""
        first_keys = pl.concat([run.first_keys for run in runs], rechunk=True)
        pages = [(number, page) for number, run in enumerate(runs) for page in run.pages]
        schedule = self._order.places(first_keys).to_list()
        waiting: list[list[pl.DataFrame]] = [[] for _ in runs]
        step = min(max(len(runs), _LEAST_PAGES_A_STEP), self._pages_a_chunk)
        for start in range(0, len(schedule), step):
            for number, page in (pages[place] for place in schedule[start : start + step]):
                waiting[number].append(runs[number].read(page))
            upcoming = schedule[start + step : start + step + 1]
            yield self._release(waiting, first_keys[upcoming], pages[upcoming[0]][0] if upcoming else 0)

    def _release(self, waiting: list[list[pl.DataFrame]], limit: pl.DataFrame, run: int) -> _Ordered:
        """Take from `waiting` all that sorts before `limit`, the next key of that `run`; everything, if it is empty."""
        ends = list(itertools.accumulate(sum(page.height for page in pages) for pages in waiting))
        rows = stacked(page for pages in waiting for page in pages).rechunk()
        keys, split = columns_of(rows, self._order.by), ends[run]
        places = self._order.places(pl.concat([keys.head(split), limit, keys.slice(split)], rechunk=True))
        if limit.height:
            places = places.head(places.index_of(split) or 0)
            places = places - (places > split).cast(places.dtype)
            taken = pl.Series(ends, dtype=places.dtype).search_sorted(places, "right").value_counts()
            for number, count in taken.iter_rows():
                waiting[number] = _without_first(count, waiting[number])
        return rows, places


def _without_first(count: int, pages: list[pl.DataFrame]) -> list[pl.DataFrame]:
    for place, page in enumerate(pages):
        if count < page.height:
            return [page.slice(count), *pages[place + 1 :]]
        count -= page.height
    return []


def _in_batches(rows: pl.DataFrame, places: pl.Series, room: Room) -> Iterator[pl.DataFrame]:
    return (rows[some] for some in _slices(places, room.batch_rows(rows)))


def _slices(places: pl.Series, count: int) -> Iterator[pl.Series]:
    return (places.slice(start, count) for start in range(0, len(places), count))
