"""The order of rows: the one meaning of it for sorting, merging and checking."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, require_columns
from airflow_dataflow_provider.keys.names import Names, columns_of, name_list, numbered

Flags = bool | Sequence[bool]


class SortOrder:
    """Keys, each with a direction and a place for nulls. As in Polars, NaN is above every number.

    A "key" here is a frame of one row that has the key columns.
    """

    def __init__(self, by: Names, descending: Flags = False, nulls_last: Flags = False, argument: str = "by") -> None:
        self.by = name_list(by, argument)
        self.descending = self._for_each_key(descending, "descending")
        self.nulls_last = self._for_each_key(nulls_last, "nulls_last")

    def sort(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Rows with equal keys keep their order."""
        return batch.rechunk()[self.places(batch)]

    def sort_narrow(self, batch: pl.DataFrame) -> pl.DataFrame:
        """As `sort`, but the values move with their keys. For short rows, that beats picking them afterwards."""
        keys = [pl.nth(batch.get_column_index(name)) for name in self.by]
        query = batch.lazy().sort(keys, descending=self.descending, nulls_last=self.nulls_last, maintain_order=True)
        return query.collect(engine="streaming")

    def places(self, batch: pl.DataFrame) -> pl.Series:
        """The numbers of the rows, as they are when sorted."""
        keys = numbered(batch, self.by)
        if pl.String not in keys.dtypes:
            by = pl.arg_sort_by(
                keys.columns, descending=self.descending, nulls_last=self.nulls_last, maintain_order=True
            )
            return keys.select(by).to_series()
        # Given the number as a last key, Polars packs each row's keys side by side, and text compares thrice as fast.
        query = keys.with_row_index().lazy()
        query = query.sort(
            [*keys.columns, "index"], descending=[*self.descending, False], nulls_last=[*self.nulls_last, False]
        )
        return query.collect(engine="streaming")["index"].rechunk()

    def marked(self, batch: pl.DataFrame) -> pl.DataFrame:
        """A sorted batch, with the flag by which Polars joins on whole numbers without a hash table."""
        key = batch[self.by[0]]
        is_whole = key.dtype.is_integer() or key.dtype.is_temporal()
        if not is_whole or key.has_nulls() or self.descending[0]:
            return batch
        return batch.with_columns(key.set_sorted())

    def key_at(self, batch: pl.DataFrame, row: int) -> pl.DataFrame:
        return columns_of(batch, self.by).slice(row, 1)

    def span(self, batch: pl.DataFrame, key: pl.DataFrame) -> tuple[int, int]:
        """Where the rows with this key start and end in a sorted batch, by binary search."""
        start, end = 0, batch.height
        for name, descending, nulls_last in zip(self.by, self.descending, self.nulls_last, strict=True):
            if start == end:
                break
            column, value = batch[name].slice(start, end - start), key[name]
            nulls = column.null_count()
            if value.has_nulls():
                start, end = (end - nulls, end) if nulls_last else (start, start + nulls)
                continue
            skipped = 0 if nulls_last else nulls
            column, value = _comparable(column.slice(skipped, len(column) - nulls)), _comparable(value)
            search = functools.partial(pl.lit(column).search_sorted, pl.lit(value), descending=descending)
            before, through = pl.DataFrame().select_seq(before=search("left"), through=search("right")).row(0)
            start, end = start + skipped + before, start + skipped + through
        return start, end

    def precedes(self, key: pl.DataFrame, other: pl.DataFrame) -> bool:
        return self._first_disorder(other.vstack(key)) is not None

    def checked(self, batches: Iterable[pl.DataFrame], where: str = "its input") -> Iterator[pl.DataFrame]:
        """The same batches, or an error at the first row that is out of order."""
        last: pl.DataFrame | None = None
        for batch in batches:
            if last is None:
                require_columns(batch.schema, self.by, where)
            if batch.height:
                keys = columns_of(batch, self.by)
                keys = keys if last is None else pl.concat([last, keys], rechunk=False)
                if (row := self._first_disorder(keys)) is not None:
                    raise DataflowError(
                        f"{where} is not sorted by {', '.join(self.by)}. Put a Sort before it, "
                        "or set descending= and nulls_last= to the order that it has.",
                        f"The key {keys.row(row + 1, named=True)} came after {keys.row(row, named=True)}.",
                    )
                last = keys.tail(1)
            yield batch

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


def _comparable(column: pl.Series) -> pl.Series:
    """A column in the same order, of a type that comparisons and binary search take."""
    if isinstance(column.dtype, pl.Categorical):
        return column.cast(pl.String)
    if column.dtype.is_nested():
        raise DataflowError(f"the key {column.name!r} is {column.dtype}, which has no order here. Use its fields.")
    if isinstance(column.dtype, pl.Boolean | pl.Null):
        return column.cast(pl.UInt8)
    return column if column.dtype.is_integer() or column.dtype == pl.String else column.to_physical()
