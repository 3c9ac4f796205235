"""Reads a stream of batches in chunks of a given size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.frames import stacked
from airflow_dataflow_provider.compute.relational.order import SortOrder
from airflow_dataflow_provider.engine import held_bytes


class BatchReader:
    """A stream of at least one batch, to be taken a chunk at a time."""

    def __init__(self, batches: Iterable[pl.DataFrame]) -> None:
        self._batches = iter(batches)
        self._returned: pl.DataFrame | None = next(self._batches)
        self.empty = self._returned.clear()
        """The stream's columns, with no rows."""
        self.ended = False
        """Whether all is taken."""

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self

    def __next__(self) -> pl.DataFrame:
        batch, self._returned = self._returned, None
        return next(self._batches) if batch is None else batch

    def push_back(self, batch: pl.DataFrame) -> None:
        """Make the rows just taken the next batch."""
        self._returned, self.ended = batch, False

    def take(self, size: float, rows: float = math.inf) -> pl.DataFrame:
        """The next batches as one frame, until they reach `size` bytes or `rows` rows."""
        taken: list[pl.DataFrame] = []
        for batch in self:
            if batch.height:
                taken.append(batch)
                size -= held_bytes(batch)
                rows -= batch.height
                if size <= 0 or rows <= 0:
                    break
        else:
            self.ended = True
        return stacked(taken) if taken else self.empty

    def take_all(self, size: float, rows: float = math.inf) -> pl.DataFrame | None:
        """All that is left, if it fits in `size` bytes and `rows` rows. If not, nothing is taken."""
        chunk = self.take(size, rows)
        if self.ended:
            return chunk
        self.push_back(chunk)
        return None

    def peek(self) -> pl.DataFrame:
        """The next batch, or the chunk that `take_all` has just left."""
        self._returned = next(self, self.empty)
        return self._returned

    def has_rows(self) -> bool:
        """Whether any are left. It waits for them."""
        self._returned = next((batch for batch in self if batch.height), None)
        return self._returned is not None

    def chunks(self, size: float, rows: float = math.inf) -> Iterator[pl.DataFrame]:
        while not self.ended:
            yield self.take(size, rows)


def ascends(key: pl.Series) -> bool:
    is_plain = key.dtype.is_integer() or key.dtype.is_temporal() or key.dtype == pl.String
    return is_plain and not key.has_nulls() and key.is_sorted()


def while_ascending(reader: BatchReader, key: str, after: pl.DataFrame | None = None) -> Iterator[pl.DataFrame]:
    """The next batches, up to the first that breaks the order of `key`. With `after`, they follow those rows.

    Rows often come in the order of an id. While they do, equal keys are together without any partitioning.
    """
    order = SortOrder(key)
    highest = None if after is None else order.key_at(after, -1)
    yield reader.empty
    for batch in reader:
        if batch.height:
            if not ascends(batch[key]) or (highest is not None and order.key_at(batch, 0) < highest):
                reader.push_back(batch)
                return
            highest = order.key_at(batch, -1)
            yield batch
