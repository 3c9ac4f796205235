"""Turns what a driver fetches into typed batches. A value that its column's type cannot hold rejects its row."""

from __future__ import annotations

import contextlib
import datetime
import decimal
import functools
import json
import operator
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.compute.types import convert
from airflow_dataflow_provider.compute.types.digits import MAX_DECIMAL_DIGITS, WHOLE_FLOATS
from airflow_dataflow_provider.connectors.sql.table import ZONED
from airflow_dataflow_provider.engine import ColumnError, DataflowError, Output, Rejected, require_columns

Types = Mapping[str, pl.DataType]
Values = list[Any]
"""The values of some rows, one row after another."""

CHUNK_BYTES = 4 * 2**20
_FEWEST_ROWS = 4
_MOST_ROWS = 500
"""Rows that are freed before there are 700 of them never start the garbage collector."""
_NATIVE: dict[type, pl.DataType] = {
    bool: pl.Boolean(),
    int: pl.Int64(),
    float: pl.Float64(),
    str: pl.String(),
    bytes: pl.Binary(),
    datetime.date: pl.Date(),
    datetime.time: pl.Time(),
    datetime.timedelta: pl.Duration("us"),
}


class Query(NamedTuple):
    sql: str
    parameters: Mapping[str, Any]
    wanted: Types
    """The types that the user gave."""
    whole: str
    """The query of which `sql` may read a share, and whose types it has."""


class Parsed(NamedTuple):
    """One column of a chunk."""

    given: pl.Series
    values: pl.Series
    misfits: pl.Series | None = None


def result_schema(columns: Sequence[tuple[str, pl.DataType]], wanted: Types) -> pl.Schema:
    if repeated := [name for name, count in Counter(name for name, _ in columns).items() if count > 1]:
        raise DataflowError(f"its query gives two columns named {repeated[0]!r}. Rename one with AS.")
    require_columns(pl.Schema(columns), wanted, "its query")
    return pl.Schema(dict(columns) | dict(wanted))


def fetch_rows(cursor: Any) -> Iterator[Values]:
    """Chunks of about `CHUNK_BYTES`: at least one. Each fetch is sized by how wide the last one's rows were."""
    if not cursor.description:
        raise DataflowError("its statement is not a query. Give one that returns rows.")
    chunk: Values = []
    size, count = 0, _FEWEST_ROWS
    while rows := cursor.fetchmany(count):
        if size >= CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
        functools.reduce(operator.iadd, rows, chunk)  # Faster than chaining them.
        width = max(sum(map(sys.getsizeof, row)) for row in (rows[0], rows[len(rows) // 2], rows[-1]))
        size += width * len(rows)
        count = min(CHUNK_BYTES // width + 1, 4 * count, _MOST_ROWS)
    yield chunk


def infer_dtype(values: Iterable[Any]) -> pl.DataType:
    """The type of a column that the database does not describe. Text holds anything."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if kinds == {int, float}:
        return pl.Float64()
    if kinds == {datetime.datetime}:
        return ZONED if present[0].tzinfo else pl.Datetime("us")
    if kinds == {decimal.Decimal} and all(value.is_finite() for value in present):
        scale = max(0, *(-value.as_tuple().exponent for value in present))
        return pl.Decimal(MAX_DECIMAL_DIGITS, scale) if scale < MAX_DECIMAL_DIGITS else pl.String()
    return _NATIVE.get(kinds.pop(), pl.String()) if len(kinds) == 1 else pl.String()


def rows_to_outputs(chunks: Iterable[Values], schema: pl.Schema) -> Iterator[Output]:
    def parse(values: Values) -> list[Parsed]:
        return [_parse(values[place :: len(schema)], dtype) for place, dtype in enumerate(schema.dtypes())]

    return sift(map(parse, chunks), schema.names())


def sift(chunks: Iterable[Sequence[Parsed]], names: Sequence[str]) -> Iterator[Output]:
    """Yield each chunk's good rows, and reject the others."""
    before = 0
    for columns in chunks:
        frame = pl.DataFrame([each.values.alias(name) for name, each in zip(names, columns, strict=True)])
        faults: dict[int, int] = {}
        for place, each in reversed(list(enumerate(columns))):
            if each.misfits is not None:
                faults |= dict.fromkeys(each.misfits.arg_true(), place)
        rows = sorted(faults)
        if rows:
            given = pl.DataFrame([each.given[rows].alias(name) for name, each in zip(names, columns, strict=True)])
            advice = "Cast it in the query, or name a type that does with schema=, such as pl.String."
            yield Rejected(
                pl.Series([f"The value does not fit {frame.dtypes[faults[row]]}. {advice}" for row in rows]),
                column=pl.Series([names[faults[row]] for row in rows]),
                record=pl.Series(rows) + before + 1,
                raw=pl.Series([json.dumps(row, default=str, ensure_ascii=False) for row in given.to_dicts()]),
            )
        before += frame.height
        yield frame.filter(pl.repeat(True, frame.height, eager=True).scatter(rows, False)) if rows else frame


def _parse(values: list[Any], dtype: pl.DataType) -> Parsed:
    if values and type(values[0]) in (int, str):  # The usual case, in which Polars checks the other values' types.
        with contextlib.suppress(TypeError, OverflowError, ColumnError):
            given = pl.Series(values, dtype=_NATIVE[type(values[0])])
            return Parsed(given, *convert(given, dtype))
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        nulls = pl.Series(dtype=dtype).clear(len(values))
        return Parsed(nulls, nulls)
    if kinds <= {bytes, bytearray, memoryview} and kinds != {bytes}:
        return _parse([value if value is None else bytes(value) for value in values], dtype)
    if kinds == {int, float} and dtype.is_numeric():
        given = pl.Series(values, dtype=pl.Float64)
        if given.abs().lt(WHOLE_FLOATS).all():
            return Parsed(given, *convert(given, dtype))
    if len(kinds) == 1 and (native := _NATIVE.get(next(iter(kinds)))) is not None:
        with contextlib.suppress(TypeError, OverflowError, ColumnError, pl.exceptions.PolarsError):
            given = pl.Series(values, dtype=native)
            given = given.cast(pl.String) if native == pl.Binary != dtype else given
            return Parsed(given, *convert(given, dtype))
    given = pl.Series([value if value is None else _as_text(value) for value in values], dtype=pl.String)
    if not kinds & {bytes, bytearray, memoryview}:
        return Parsed(given, *convert(given, dtype))
    if dtype == pl.Binary:
        return Parsed(given, pl.Series([_as_bytes(value) for value in values], dtype=dtype))
    undecodable = pl.Series([isinstance(value, bytes) and _as_text(value).encode() != value for value in values])
    converted, misfits = convert(given, dtype)
    return Parsed(given, converted, undecodable if misfits is None else undecodable | misfits)


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)


def _as_bytes(value: Any) -> bytes | None:
    return value if value is None or isinstance(value, bytes) else _as_text(value).encode()
