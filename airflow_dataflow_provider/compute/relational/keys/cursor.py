"""Reading a sorted input a few rows at a time."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.keys.order import Key, SortOrder


class Cursor:
    """`rows` is what is left of the current batch. The next is pulled only when `fill` finds it empty."""

    def __init__(self, batches: Iterator[pl.DataFrame], order: SortOrder) -> None:
        self._batches = batches
        self._order = order
        self.rows = next(batches)

    def fill(self) -> bool:
        """Whether there are rows left."""
        while not self.rows.height and (batch := next(self._batches, None)) is not None:
            self.rows = batch
        return self.rows.height > 0

    @property
    def last_key(self) -> Key:
        return self._order.key_at(self.rows, -1)

    def is_at(self, key: Key) -> bool:
        """Whether there is a next row in this batch, with this key."""
        return self.rows.height > 0 and self._order.key_at(self.rows, 0) == key

    def take(self, count: int) -> pl.DataFrame:
        taken, self.rows = self.rows.head(count), self.rows.slice(count)
        return taken

    def take_before(self, key: Key) -> pl.DataFrame:
        """The rows of this batch that sort before the key."""
        return self.take(self._order.count_before(self.rows, key))

    def take_through(self, key: Key) -> pl.DataFrame:
        """Likewise, with those that have it."""
        return self.take(self._order.count_through(self.rows, key))

    def take_group(self, key: Key) -> Iterator[pl.DataFrame]:
        """The next rows, for as long as they have this key, through however many batches."""
        while self.fill() and self.is_at(key):
            yield self.take_through(key)

    def take_rest(self) -> Iterator[pl.DataFrame]:
        while self.fill():
            yield self.take(self.rows.height)
