"""Rows on disk, in their order of arrival or partitioned by key."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import polars as pl

from airflow_dataflow_provider.compute.relational.frames import numbered
from airflow_dataflow_provider.compute.relational.memory import MemoryBudget, TextGuard, rows_in
from airflow_dataflow_provider.compute.relational.reader import BatchReader
from airflow_dataflow_provider.engine import Page, RunContext, Spool, size_of

PAGE_BYTES = 8 * 2**20
_PAGES_AT_ONCE = 16
_MAX_PARTS = 64
_JOINED_BYTES = 8 * 2**20
_SAMPLE_ROWS = 512
_HOT_SHARE = 1 / 16


class SpilledRows:
    """Rows on a spool, which can be read any number of times in the order of writing."""

    is_compact = True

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
        rows_of_pages, start = rows[pl.concat(some, rechunk=True)], 0
        for page in some:
            yield rows_of_pages.slice(start, len(page))
            start += len(page)


class SpillQueue:
    """Batches to take back once. Two chunks' worth stay in memory as they are."""

    def __init__(self, spool: Spool, budget: MemoryBudget) -> None:
        self._spool = spool
        self._context = budget.context
        self._free = 2 * budget.chunk_bytes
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
def spill(batches: Iterable[pl.DataFrame], budget: MemoryBudget) -> Iterator[SpilledRows]:
    """Put a stream on disk for the length of the block."""
    reader = BatchReader(batches)
    with budget.context.spool() as spool:
        pages = SpilledRows(spool, reader.empty, budget.context)
        for chunk in reader.chunks(min(budget.chunk_bytes, PAGE_BYTES)):
            pages.extend(chunk)
            del chunk
        yield pages


class Partitioner:
    """Deals one or more streams onto disk. Equal keys land in the same part of each, in their order of arrival.

    No hash can split one key. So a frequent one gets the last part to itself, for the caller to treat apart; every
    other part is smaller than the whole, and can be dealt again in a deeper room.
    """

    def __init__(self, budget: MemoryBudget, source: object = None, max_parts: int = _MAX_PARTS) -> None:
        """Where the `source` is a part of an earlier deal, its size tells how many parts will do."""
        self._room = budget
        needed = 2 + 2 * source.size // budget.chunk_bytes if isinstance(source, SpilledRows) else max_parts
        self._wanted = min(needed, max_parts)
        self._count = 0
        self._hot_key: pl.DataFrame | None = None
        self._spool = budget.context.spool()

    def partition(self, batches: Iterable[pl.DataFrame], keys: Sequence[str]) -> list[SpilledRows]:
        reader, size = BatchReader(batches), self._room.chunk_bytes
        if not self._count:
            self._count = self._room.pages_per_chunk(reader.empty.width, self._wanted)
        parts = [SpilledRows(self._spool, reader.empty, self._room.context) for _ in range(self._count + 1)]
        while not reader.ended:
            self._partition_chunk(reader.take(size).rechunk(), keys, parts)
        return parts

    def coalesced(self, *streams: list[SpilledRows]) -> Iterator[list[SpilledRows]]:
        """The parts that have rows, with the pages of each stream. Small ones come together: each costs a query."""
        most = min(self._room.chunk_bytes // 2, _JOINED_BYTES)
        groups: list[list[SpilledRows]] = []
        for part in zip(*streams, strict=True):
            if size := sum(each.size for each in part):
                if not groups or size + sum(each.size for each in groups[-1]) > most:
                    groups.append([SpilledRows(self._spool, each.empty, self._room.context) for each in part])
                for group, each in zip(groups[-1], part, strict=True):
                    group.pages += each.pages
        return iter(groups)

    def _partition_chunk(self, chunk: pl.DataFrame, keys: Sequence[str], parts: list[SpilledRows]) -> None:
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


def whole_groups(
    batches: Iterable[pl.DataFrame], keys: Sequence[str], budget: MemoryBudget
) -> Iterator[pl.DataFrame | SpilledRows]:
    """Frames that fit in memory and split no group; and as `Pages`, each single group that is too large for that."""
    reader = BatchReader(batches)
    if (rows := reader.take_all(budget.chunk_bytes)) is not None:
        yield rows
    elif not keys:
        with spill(reader, budget) as pages:
            yield _loaded_if_small(pages, budget)
    else:
        with Partitioner(budget, batches) as partitioner:
            *parts, hot = partitioner.partition(reader, keys)
            for (part,) in partitioner.coalesced(parts):
                yield from whole_groups(part, keys, budget.deeper())
            yield _loaded_if_small(hot, budget)


def _loaded_if_small(group: SpilledRows, budget: MemoryBudget) -> pl.DataFrame | SpilledRows:
    return group if group.size > budget.deeper().chunk_bytes else pl.concat(group, rechunk=False)
