from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.spilling.room import rows_in
from airflow_dataflow_provider.engine import Page, RunContext, Spool

PAGE_BYTES = 8 * 2**20
_PAGES_AT_ONCE = 16


class Pages:
    """Rows on a spool, which can be read any number of times in the order of writing."""

    def __init__(self, spool: Spool, empty: pl.DataFrame, context: RunContext) -> None:
        self.empty = empty
        self.pages: list[Page] = []
        self._spool = spool
        self._context = context

    @property
    def size(self) -> int:
        return sum(page.size for page in self.pages)

    def append(self, batch: pl.DataFrame) -> None:
        self._context.check()
        if batch.height:
            self.pages.append(self._spool.append(batch))

    def extend(self, batch: pl.DataFrame) -> None:
        """Append it in pages that are small enough to read back beside other work."""
        for page in batch.iter_slices(rows_in(PAGE_BYTES, batch)):
            self.append(page)

    def read(self, page: Page) -> pl.DataFrame:
        self._context.check()
        return self._spool.read(page)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """At least one batch, like any stream."""
        return map(self.read, self.pages) if self.pages else iter([self.empty])


def gathered(rows: pl.DataFrame, pages: Iterable[pl.Series]) -> Iterator[pl.DataFrame]:
    """The rows with these numbers, for each page. They are picked for several at once, which takes half the time.

    `rows` should be in one piece: picking from several is ten times slower.
    """
    pages = iter(pages)
    while some := list(itertools.islice(pages, _PAGES_AT_ONCE)):
        picked, start = rows[pl.concat(some, rechunk=True)], 0
        for page in some:
            yield picked.slice(start, len(page))
            start += len(page)
