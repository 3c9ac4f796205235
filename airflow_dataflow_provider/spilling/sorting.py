"""A stable sort of any number of rows: sorted runs on disk, merged a few pages at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.engine import Spool, size_of
from airflow_dataflow_provider.keys import SortOrder, columns_of
from airflow_dataflow_provider.spilling.feed import Feed
from airflow_dataflow_provider.spilling.room import Room, rows_in
from airflow_dataflow_provider.spilling.store import Pages
from airflow_dataflow_provider.spilling.text import detach

_CACHE_LINE_BYTES = 64
_MOST_RUNS_AT_ONCE = 128
_LEAST_PAGES_A_STEP = 16


def sort_batches(batches: Iterable[pl.DataFrame], order: SortOrder, room: Room) -> Iterator[pl.DataFrame]:
    feed = Feed(batches)
    if (rows := feed.take_all(room.chunk_bytes)) is not None:
        if not rows.height or size_of(rows) <= rows.height * _CACHE_LINE_BYTES:
            yield order.sort_narrow(rows)
        else:
            rows = rows.rechunk()
            yield from _gather(rows, order.places(rows), room.batch_rows(rows))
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
        # A merge holds a page of each of its runs.
        self._fan_in = room.deeper().pages_in_a_chunk(empty.width, _MOST_RUNS_AT_ONCE)
        self._page_bytes = room.deeper().chunk_bytes // self._fan_in

    def add(self, rows: pl.DataFrame) -> None:
        if rows.height:
            pages = _gather(rows, self._order.places(rows), rows_in(self._page_bytes, rows))
            self._runs.append(self._write(pages))

    def merge_all(self) -> Iterator[pl.DataFrame]:
        runs, start = self._runs, 0
        while (excess := len(runs) - self._fan_in) > 0:
            start = start if start + 1 < len(runs) else 0
            end = start + min(self._fan_in, excess + 1)  # Only neighbours, which keeps the sort stable.
            merged = self._merge(runs[start:end])
            runs[start:end] = [
                self._write(page for rows in merged for page in rows.iter_slices(rows_in(self._page_bytes, rows)))
            ]
            start += 1
        return self._merge(runs) if runs else iter([self._empty])

    def _write(self, pages: Iterable[pl.DataFrame]) -> _Run:
        run, first_keys = _Run(self._spool, self._empty, self._room.context), []
        for page in pages:
            run.append(page)
            first_keys.append(detach(columns_of(page, self._order.by).head(1)))
        run.first_keys = pl.concat(first_keys, rechunk=True)
        return run

    def _merge(self, runs: list[_Run]) -> Iterator[pl.DataFrame]:
        """Read pages in the order of their first keys. What sorts before the next page's first row is final."""
        first_keys = pl.concat([run.first_keys for run in runs], rechunk=True)
        pages = [(number, page) for number, run in enumerate(runs) for page in run.pages]
        schedule = self._order.places(first_keys).to_list()
        waiting: list[list[pl.DataFrame]] = [[] for _ in runs]
        step = max(len(runs), min(_LEAST_PAGES_A_STEP, self._fan_in))
        for start in range(0, len(schedule), step):
            for number, page in (pages[place] for place in schedule[start : start + step]):
                waiting[number].append(runs[number].read(page))
            upcoming = schedule[start + step : start + step + 1]
            yield from self._release(waiting, first_keys[upcoming], pages[upcoming[0]][0] if upcoming else 0)

    def _release(self, waiting: list[list[pl.DataFrame]], limit: pl.DataFrame, run: int) -> Iterator[pl.DataFrame]:
        """Take from `waiting` all that sorts before `limit`, the next key of that `run`; everything, if it is empty."""
        ends = list(itertools.accumulate(sum(page.height for page in pages) for pages in waiting))
        rows = pl.concat([page for pages in waiting for page in pages], rechunk=True)
        keys, split = columns_of(rows, self._order.by), ends[run]
        places = self._order.places(pl.concat([keys.head(split), limit, keys.slice(split)], rechunk=True))
        if limit.height:
            places = places.head(places.index_of(split) or 0)
            places = places - (places > split).cast(places.dtype)
            taken = pl.Series(ends, dtype=places.dtype).search_sorted(places, "right").value_counts()
            for number, count in taken.iter_rows():
                waiting[number] = _without_first(count, waiting[number])
        yield from _gather(rows, places, self._room.batch_rows(rows))


def _without_first(count: int, pages: list[pl.DataFrame]) -> list[pl.DataFrame]:
    for place, page in enumerate(pages):
        if count < page.height:
            return [page.slice(count), *pages[place + 1 :]]
        count -= page.height
    return []


def _gather(rows: pl.DataFrame, places: pl.Series, count: int) -> Iterator[pl.DataFrame]:
    """`rows` should be in one piece: picking from several is ten times slower."""
    return (rows[places.slice(start, count)] for start in range(0, len(places), count))
