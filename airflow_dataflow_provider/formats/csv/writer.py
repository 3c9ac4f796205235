"""Batches as CSV that reads back the same."""

from __future__ import annotations

import codecs
from collections.abc import Mapping
from typing import IO, Any

import polars as pl

from airflow_dataflow_provider.engine import ColumnError, DataflowError, Writer

_FORMULA = r"^([=+\-@\t\r])"


class CsvWriter(Writer):
    """`options` are those of Polars' `write_csv`, which writes null as nothing and empty text as `""`."""

    def __init__(
        self, stream: IO[bytes], schema: pl.Schema, encoding: str, escape_formulas: bool, options: Mapping[str, Any]
    ) -> None:
        for name, dtype in schema.items():
            if dtype.is_nested() or isinstance(dtype, pl.Binary | pl.Object):
                raise ColumnError(
                    f"CSV cannot hold column {name!r}, which is {dtype}. Write JSON or Parquet, or make it text in a "
                    "DerivedColumn, as with .struct.json_encode(), .list.join(',') or .bin.encode('hex')."
                )
        self._stream = stream
        self._encoding = encoding
        self._encoder = None if codecs.lookup(encoding).name == "utf-8" else codecs.getincrementalencoder(encoding)()
        self._options = dict(options)
        self._names = schema.names()
        self._rewrites = []
        if any(isinstance(dtype, pl.Duration) for dtype in schema.values()):
            self._rewrites.append(pl.selectors.duration().dt.to_string("iso"))
        if escape_formulas:
            text = pl.selectors.string(include_categorical=True) | pl.selectors.enum()
            self._rewrites.append(text.cast(pl.String).str.replace(_FORMULA, "'$1"))
            self._names = pl.Series(self._names, dtype=pl.String).str.replace(_FORMULA, "'$1").to_list()

    def write(self, batch: pl.DataFrame) -> None:
        if not batch.width:
            return
        if self._rewrites:
            batch = batch.with_columns(self._rewrites)
            batch.columns = self._names
        if self._encoder is None:
            batch.write_csv(self._stream, **self._options)
        else:
            try:
                self._stream.write(self._encoder.encode(batch.write_csv(None, **self._options)))
            except UnicodeEncodeError as error:
                raise DataflowError(
                    f'a value has a character that {self._encoding} lacks. Write with encoding="utf-8".',
                    f"The character: {error.object[error.start]!r}",
                ) from error
        self._options["include_header"] = False
