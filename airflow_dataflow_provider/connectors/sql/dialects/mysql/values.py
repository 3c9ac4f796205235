"""MySQL's types, and its literals."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.types.digits import MAX_DECIMAL_DIGITS
from airflow_dataflow_provider.connectors.sql.table import ZONED, Column, Table

# The protocol's type codes and column flags.
_CODES: dict[int, pl.DataType] = {
    **dict.fromkeys([1, 13], pl.Int16()),
    **dict.fromkeys([2, 3, 9], pl.Int32()),
    **dict.fromkeys([4, 5], pl.Float64()),
    **dict.fromkeys([10, 14], pl.Date()),
    **dict.fromkeys([16, 255], pl.Binary()),
    7: ZONED,
    8: pl.Int64(),
    11: pl.Time(),
    12: pl.Datetime("us"),
}
FLOAT_CODE, _TIME_CODE, _BIT_CODE = 4, 11, 16
_UNSIGNED_CODES: dict[int, pl.DataType] = {3: pl.Int64(), 8: pl.UInt64()}
_DECIMAL_CODES = {0, 246}
_STRING_CODES = {15, 249, 250, 251, 252, 253, 254}
_UNSIGNED, _BINARY = 32, 128
_BINARY_CHARSET = 63

_STATEMENT_BYTES = 2**20


def result_dtype(entry: Sequence[Any], flags: int, ask: Callable[[str, str], Any]) -> pl.DataType:
    """The type of a query's column. `ask` evaluates an SQL function of it, for what the driver does not tell."""
    name, code, _, _, length, scale = entry[:6]
    if code in _DECIMAL_CODES:
        if scale is None:
            zero = ask("COALESCE({}, 0)", name)
            scale, precision = None if zero is None else -zero.as_tuple().exponent, MAX_DECIMAL_DIGITS
        else:
            precision = length - (scale > 0) - (not flags & _UNSIGNED)
        return pl.String() if scale is None else pl.Decimal(min(max(precision, scale, 1), MAX_DECIMAL_DIGITS), scale)
    if code in _STRING_CODES and flags & _BINARY:  # Text with a binary collation has this flag too.
        is_bytes = entry[8] == _BINARY_CHARSET if len(entry) > 8 else ask("CHARSET({})", name) == "binary"
        return pl.Binary() if is_bytes else pl.String()
    return (_UNSIGNED_CODES.get(code) if flags & _UNSIGNED else None) or _CODES.get(code, pl.String())


def as_declared(values: list[Any], codes: Sequence[int], schema: pl.Schema) -> list[Any]:
    """The same rows, with a BIT as a number and a TIME as a length of time where their columns are declared so."""
    width = len(codes)
    for place, (code, dtype) in enumerate(zip(codes, schema.dtypes(), strict=True)):
        is_number = code == _BIT_CODE and (dtype == pl.Boolean or dtype.is_integer())
        if is_number or (code == _TIME_CODE and dtype == pl.Duration):
            parse: Any = int.from_bytes if is_number else _length_of_time
            values[place::width] = [None if value is None else parse(value) for value in values[place::width]]
    return values


def _length_of_time(value: bytes | str) -> datetime.timedelta:
    text = value if isinstance(value, str) else value.decode()
    hours, minutes, seconds = map(float, text.removeprefix("-").split(":"))
    return datetime.timedelta(hours=hours, minutes=minutes, seconds=seconds) * (-1 if text[0] == "-" else 1)


def literal_rows(frame: pl.DataFrame, table: Table) -> list[str]:
    """The rows as lists for VALUES, each short enough for one statement."""
    literals = [
        _literal(pl.nth(place), dtype, table.columns[name]).fill_null("NULL")
        for place, (name, dtype) in enumerate(frame.schema.items())
    ]
    rows = frame.select(row="(" + pl.concat_str(literals, separator=",") + ")")
    statement = pl.col("row").str.len_bytes().cast(pl.Int64).cum_sum() // _STATEMENT_BYTES
    lengths = rows.select(statement.rle().struct.field("len")).to_series()
    starts = lengths.cum_sum() - lengths
    return [rows["row"].slice(start, length).str.join(",")[0] for start, length in zip(starts, lengths, strict=True)]


def _literal(values: pl.Expr, dtype: pl.DataType, column: Column) -> pl.Expr:
    if dtype == pl.Binary:
        return "X'" + values.bin.encode("hex") + "'"
    if dtype.is_float():  # Quoted, so that the server refuses inf as a value and does not take it for a name.
        quoted = "'" + values.cast(pl.Float64).cast(pl.String) + "'"
        is_decimal = column.dtype is None and column.scale is not None  # Last-digit noise would be reported as cut.
        return "CAST(" + quoted + f" AS DECIMAL(65,{column.scale}))" if is_decimal else quoted
    if dtype.is_numeric() or dtype == pl.Boolean:
        return values.cast(pl.String)
    if isinstance(dtype, pl.Datetime):
        values = (values.dt.convert_time_zone("UTC") if dtype.time_zone else values).dt.to_string("%F %T%.6f")
    elif dtype == pl.Duration and column.declared.startswith("time"):
        values = _clock(values.dt.total_microseconds())
    elif dtype.is_temporal():
        values = values.dt.to_string("iso")
    else:
        values = values.str.replace_many(["\\", "'", "\0"], ["\\\\", "''", "\\0"])
    return "'" + values + "'"


def _clock(microseconds: pl.Expr) -> pl.Expr:
    length, sign = microseconds.abs(), pl.when(microseconds < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    fraction = (length % 10**6).cast(pl.String).str.zfill(6)
    seconds = length // 10**6
    return pl.format("{}{}:{}:{}.{}", sign, seconds // 3600, seconds // 60 % 60, seconds % 60, fraction)
