"""Rows on disk, in their order of arrival or partitioned by key."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import polars as pl

from airflow_dataflow_provider.compute.relational.frames import numbered
from airflow_dataflow_provider.compute.relational.memory import MemoryBudget
from airflow_dataflow_provider.compute.relational.reader import BatchReader
from airflow_dataflow_provider.engine import Page, RunContext, Spool, size_of, slices

PAGE_BYTES = 8 * 2**20
_MAX_PARTS = 64
_SAMPLE_ROWS = 512
_HOT_SHARE = 1 / 16


class SpilledRows:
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
        for page in slices(batch, PAGE_BYTES):
            self.append(page)

    def read(self, page: Page) -> pl.DataFrame:
        self._context.check()
        return self._spool.read(page)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """At least one batch, like any stream."""
        return map(self.read, self.pages) if self.pages else iter([self.empty])


class SpillQueue:
    """Batches to be read once, in order. The first two chunks' worth stay in memory."""

    def __init__(self, spool: Spool, budget: MemoryBudget) -> None:
        self._spool = spool
        self._context = budget.context
        self._free = 2 * budget.chunk_bytes
        self._entries: collections.deque[pl.DataFrame | Page] = collections.deque()

    def add(self, batch: pl.DataFrame) -> None:
        if batch.height:
            self._free -= size_of(batch)
            self._entries.append(batch if self._free > 0 else self._spool.append(batch))

    def drain(self) -> Iterator[pl.DataFrame]:
        while self._entries:
            self._context.check()
            entry = self._entries.popleft()
            yield self._spool.read(entry) if isinstance(entry, Page) else entry


@contextlib.contextmanager
def spill(batches: Iterable[pl.DataFrame], budget: MemoryBudget) -> Iterator[SpilledRows]:
    """Keep a stream on disk until the `with` block ends."""
    reader = BatchReader(batches)
    with budget.context.spool() as spool:
        pages = SpilledRows(spool, reader.empty, budget.context)
        for chunk in reader.chunks(min(budget.chunk_bytes, PAGE_BYTES)):
            pages.extend(chunk)
            del chunk
        yield pages


class Partitioner:
    """Hash-partitions one or more streams onto disk. Equal keys land in the same part of each, in their order.

    No hash can split one key. So the most frequent key, if it is hot, gets the last part to itself, for the caller to
    handle apart. Every other part is then smaller than the whole, and can be partitioned again if it does not fit.
    """

    def __init__(self, budget: MemoryBudget, source: object = None, max_parts: int = _MAX_PARTS) -> None:
        """If the `source` is already on disk, its size tells how many parts are enough."""
        self._budget = budget
        needed = 2 + 2 * source.size // budget.chunk_bytes if isinstance(source, SpilledRows) else max_parts
        self._wanted = min(needed, max_parts)
        self._count = 0
        self._hot_key: pl.DataFrame | None = None
        self._spool = budget.context.spool()

    def partition(self, batches: Iterable[pl.DataFrame], keys: Sequence[str]) -> list[SpilledRows]:
        reader, size = BatchReader(batches), self._budget.chunk_bytes
        if not self._count:
            self._count = self._budget.pages_per_chunk(reader.empty.width, self._wanted)
        parts = [SpilledRows(self._spool, reader.empty, self._budget.context) for _ in range(self._count + 1)]
        while not reader.ended:
            self._partition_chunk(reader.take(size).rechunk(), keys, parts)
        return parts

    def _partition_chunk(self, chunk: pl.DataFrame, keys: Sequence[str], parts: list[SpilledRows]) -> None:
        if chunk.height:
            numbers = self._part_numbers(numbered(chunk, keys))
            groups = numbers.to_frame("part").with_row_index().group_by("part").agg("index")
            for number, indices in zip(groups["part"], groups["index"], strict=True):
                parts[number].append(chunk[indices])

    def _part_numbers(self, keys: pl.DataFrame) -> pl.Series:
        hashes = keys.hash_rows(seed=self._budget.depth)
        if self._hot_key is None:
            sample = hashes.gather_every(max(1, len(hashes) // _SAMPLE_ROWS))
            commonest, count = sample.value_counts(sort=True).row(0)
            is_hot = count >= len(sample) * _HOT_SHARE or self._budget.depth > 1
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
    """Frames of whole groups that fit in memory. A single group that does not fit comes as `SpilledRows`."""
    reader = BatchReader(batches)
    if (rows := reader.take_all(budget.chunk_bytes)) is not None:
        yield rows
    elif not keys:
        with spill(reader, budget) as pages:
            yield _loaded_if_small(pages, budget)
    else:
        with Partitioner(budget, batches) as partitioner:
            *parts, hot = partitioner.partition(reader, keys)
            for part in parts:
                if part.pages:
                    yield from whole_groups(part, keys, budget.deeper())
            yield _loaded_if_small(hot, budget)


def _loaded_if_small(group: SpilledRows, budget: MemoryBudget) -> pl.DataFrame | SpilledRows:
    return group if group.size > budget.deeper().chunk_bytes else pl.concat(group, rechunk=False)
