"""The order of rows, as sorting, merging and checking all understand it."""

from __future__ import annotations

import bisect
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.relational.frames import columns_of, numbered
from airflow_dataflow_provider.compute.relational.keys import Names, name_list
from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, require_columns

Flags = bool | Sequence[bool]
Key = tuple[tuple[Any, ...], ...]
"""One row's key, in a form that Python's operators compare in the order of the rows."""

_FIRST_NULL, _LAST_NULL = (-2,), (2,)


class SortOrder:
    """Keys, each with a direction and a position for nulls. As in Polars, NaN is above every number."""

    def __init__(self, by: Names, descending: Flags = False, nulls_last: Flags = False) -> None:
        self.by = name_list(by, "by")
        self.descending = self._for_each_key(descending, "descending")
        self.nulls_last = self._for_each_key(nulls_last, "nulls_last")

    def sort(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Rows with equal keys keep their order."""
        return batch.rechunk()[self.indices(batch)]

    def sort_narrow(self, batch: pl.DataFrame) -> pl.DataFrame:
        """As `sort`, but the values move with their keys. For short rows, that beats picking them afterwards."""
        keys = [pl.nth(batch.get_column_index(name)) for name in self.by]
        query = batch.lazy().sort(keys, descending=self.descending, nulls_last=self.nulls_last, maintain_order=True)
        return query.collect(engine="streaming")

    def indices(self, batch: pl.DataFrame) -> pl.Series:
        """The rows' indices in sorted order."""
        keys = numbered(batch, self.by)
        if pl.String not in keys.dtypes:
            by = pl.arg_sort_by(
                keys.columns, descending=self.descending, nulls_last=self.nulls_last, maintain_order=True
            )
            return keys.select(by).to_series()
        # With the index as a last key, Polars encodes each row's keys as bytes, which compare faster than text.
        return self._by_keys_and_index(keys).collect(engine="streaming")["index"].rechunk()

    def top_indices(self, batch: pl.DataFrame, count: int) -> pl.Series:
        """The first `count` of `indices`, without sorting the others."""
        return self._by_keys_and_index(numbered(batch, self.by)).head(count).collect(engine="streaming")["index"]

    def _by_keys_and_index(self, keys: pl.DataFrame) -> pl.LazyFrame:
        query = keys.with_row_index().lazy()
        return query.sort(
            [*keys.columns, "index"], descending=[*self.descending, False], nulls_last=[*self.nulls_last, False]
        )

    def key_at(self, batch: pl.DataFrame, row: int) -> Key:
        return self._keys_of(batch)(row)

    def count_before(self, batch: pl.DataFrame, key: Key) -> int:
        """How many rows of a sorted batch belong before those with this key."""
        return bisect.bisect_left(range(batch.height), key, key=self._keys_of(batch))

    def count_through(self, batch: pl.DataFrame, key: Key) -> int:
        """The same, including the rows that have the key."""
        return bisect.bisect_right(range(batch.height), key, key=self._keys_of(batch))

    def checked(self, batches: Iterable[pl.DataFrame], where: str = "its input") -> Iterator[pl.DataFrame]:
        """The same batches, or an error at the first row that is out of order."""
        last: pl.DataFrame | None = None
        for batch in batches:
            if last is None:
                require_columns(batch.columns, self.by, where)
            if batch.height:
                keys = columns_of(batch, self.by)
                if last is not None and self.key_at(keys, 0) < self.key_at(last, -1):
                    raise self._disorder(where, last[-1], keys[0])
                if (row := self._first_disorder(keys)) is not None:
                    raise self._disorder(where, keys[row], keys[row + 1])
                last = keys
            yield batch

    def _keys_of(self, batch: pl.DataFrame) -> Callable[[int], Key]:
        columns = [_comparable(batch.get_column(name)) for name in self.by]
        return lambda row: tuple(map(_rank, [each.item(row) for each in columns], self.descending, self.nulls_last))

    def _disorder(self, where: str, earlier: pl.DataFrame, later: pl.DataFrame) -> DataflowError:
        return DataflowError(
            f"{where} is not sorted by {', '.join(self.by)}. Put a Sort before it, "
            "or set descending= and nulls_last= to the order that it has.",
            f"The key {later.row(0, named=True)} came after {earlier.row(0, named=True)}.",
        )

    def _first_disorder(self, keys: pl.DataFrame) -> int | None:
        """The first row that belongs after the next."""
        wrong: pl.Series | None = None
        for column, descending, nulls_last in reversed([*zip(keys, self.descending, self.nulls_last, strict=True)]):
            column = _comparable(column)
            this, following = column.head(-1), column.tail(-1)
            after = this < following if descending else this > following
            if column.has_nulls():
                null, value = (this, following) if nulls_last else (following, this)
                after = after.fill_null(False) | (null.is_null() & value.is_not_null())
            wrong = after if wrong is None else after | (wrong & this.eq_missing(following))
        return wrong.arg_max() if wrong is not None and wrong.any() else None

    def _for_each_key(self, flags: Flags, argument: str) -> list[bool]:
        listed: list[Any] = list(flags) if isinstance(flags, list | tuple) else [flags] * len(self.by)
        if len(listed) != len(self.by) or not all(isinstance(flag, bool) for flag in listed):
            raise InvalidFlow(f"{argument}= is True, False, or a list with one of them for each of {self.by}.")
        return listed


def has_null(key: Key) -> bool:
    return _FIRST_NULL in key or _LAST_NULL in key


@functools.cmp_to_key
def _reversed(one: Any, other: Any) -> int:
    return (one < other) - (one > other)


def _rank(value: Any, descending: bool, nulls_last: bool) -> tuple[Any, ...]:
    if value is None:
        return _LAST_NULL if nulls_last else _FIRST_NULL
    if value != value:
        return (-1 if descending else 1,)
    return 0, _reversed(value) if descending else value


def _comparable(column: pl.Series) -> pl.Series:
    """A column in the same order, whose values compare alike in Polars and in Python."""
    dtype = column.dtype
    if dtype.is_nested():
        raise DataflowError(f"the key {column.name!r} is {dtype}, which has no order here. Use its fields.")
    if dtype.is_temporal() or isinstance(dtype, pl.Enum):
        return column.to_physical()
    return column.cast(pl.UInt8) if isinstance(dtype, pl.Boolean | pl.Null) else column


class Cursor:
    """Reads a sorted input. `rows` is what is left of the current batch, and `fill` pulls the next once it is empty."""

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
        """The same, including the rows that have the key."""
        return self.take(self._order.count_through(self.rows, key))

    def take_group(self, key: Key) -> Iterator[pl.DataFrame]:
        """The next rows, for as long as they have this key, through however many batches."""
        while self.fill() and self.is_at(key):
            yield self.take_through(key)

    def take_rest(self) -> Iterator[pl.DataFrame]:
        while self.fill():
            yield self.take(self.rows.height)


def with_key_starts(batches: Iterable[pl.DataFrame], keys: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
    """Each batch, with a mask of the rows whose key is not that of the row before."""
    last: pl.DataFrame | None = None
    for batch in batches:
        these = columns_of(batch, keys)
        before = pl.concat([these.head(1) if last is None else last, these], rechunk=False).head(batch.height)
        starts = functools.reduce(operator.or_, map(pl.Series.ne_missing, these, before))
        if batch.height:
            starts = starts.scatter(0, True) if last is None else starts
            last = these.tail(1)
        yield batch, starts
