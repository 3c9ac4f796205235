"""Batches into JSON lines, or into one JSON array."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import IO, Any

import polars as pl

from airflow_dataflow_provider.engine import ColumnError, Rejected, Writer


class JsonWriter(Writer):
    """Writes a record a line, also within an array."""

    def __init__(self, stream: IO[bytes], schema: pl.Schema, *, lines: bool) -> None:
        self._stream = stream
        self._lines = lines
        self._started = False
        self._with_floats = []
        for name, dtype in schema.items():
            leaves = set(_leaves(dtype))
            if leaves & {pl.Binary, pl.Object}:
                raise ColumnError(f"JSON cannot hold column {name!r}, which is {dtype}. Use .bin.encode('base64').")
            if any(leaf.is_float() for leaf in leaves):
                self._with_floats.append(name)

    def write(self, batch: pl.DataFrame) -> Iterator[Rejected]:
        if not _all_finite(batch, self._with_floats):
            faults = [_not_finite(batch[name]).replace_strict({True: name, False: None}) for name in self._with_floats]
            column = pl.select(pl.coalesce(faults)).to_series()
            message = "JSON has no NaN or infinity. Replace them first, as with .fill_nan(None)."
            yield Rejected.where(batch, column.is_not_null(), message, column.drop_nulls())
            batch = batch.filter(column.is_null())
        if batch.height == 0:
            return
        if self._lines:
            batch.write_ndjson(self._stream)
            return
        records = io.BytesIO()
        batch.write_ndjson(records)
        records.truncate(records.tell() - 1)
        self._stream.write(b",\n" if self._started else b"[\n")
        self._stream.write(records.getvalue().replace(b"\n", b",\n"))
        self._started = True

    def prepare(self) -> None:
        if not self._lines:
            self._stream.write(b"\n]\n" if self._started else b"[]\n")


def _leaves(dtype: Any) -> Iterator[Any]:
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _leaves(field.dtype)
    elif isinstance(dtype, pl.List | pl.Array):
        yield from _leaves(dtype.inner)
    else:
        yield dtype.base_type()


def _all_finite(batch: pl.DataFrame, names: list[str]) -> bool:
    return not any(_not_finite(batch[name]).any() for name in names)


def _not_finite(values: pl.Series) -> pl.Series:
    """The rows that hold NaN or infinity at any depth, which Polars would write as null."""
    values = values.alias("")  # Series methods take a name such as ^a$ for a pattern.
    if isinstance(values.dtype, pl.Struct):
        return pl.select(pl.any_horizontal(False, *map(_not_finite, values.struct.unnest()))).to_series()
    if isinstance(values.dtype, pl.List | pl.Array):
        items = pl.DataFrame({"item": values}).with_row_index().explode("item")
        rows = items["index"].filter(_not_finite(items["item"]))
        return pl.repeat(False, len(values), eager=True).scatter(rows, True)
    if values.dtype.is_float():
        return ~values.is_finite().fill_null(True)
    return pl.repeat(False, len(values), eager=True)
