"""The CSV that PostgreSQL's COPY writes and reads."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence

import polars as pl

from airflow_dataflow_provider.compute.types import convert
from airflow_dataflow_provider.connectors.sql.dialects.postgres.catalog import is_padded
from airflow_dataflow_provider.connectors.sql.reading import Parsed
from airflow_dataflow_provider.connectors.sql.table import ZONED, Column

NOT_A_LIST = r"^(?:\{\{|\[)"
"""Matches an array that has several dimensions, or does not count from 1."""

_ARRAY_ITEM = r'(?s)"(?:[^"\\]|\\.)*"|[^,{}]+'
_INTERVAL = r"^(?:([+-]?[0-9]+) days? ?)?(?:([+-]?)([0-9]+):([0-9]{2}):([0-9]{2})(?:\.([0-9]+))?)?$"
_MOMENT = "%Y-%m-%d %H:%M:%S%.f"


def header(width: int) -> bytes:
    """Goes before the rows: Polars would take some first values for a byte-order mark or for compression."""
    return ",".join(f"c{place}" for place in range(width)).encode() + b"\n"


def decode(block: bytes, columns: Sequence[Column], wanted: Sequence[pl.DataType]) -> list[Parsed]:
    """Parse whole rows, after their `header`."""
    direct = [
        want if column.dtype == want and _reads_directly(want) else pl.String()
        for column, want in zip(columns, wanted, strict=True)
    ]
    with contextlib.suppress(pl.exceptions.ComputeError):  # Such as an infinite date.
        return list(map(_parse, fields(block, direct), columns, wanted))
    return list(map(_parse, fields(block, [pl.String()] * len(columns)), columns, wanted))


def encode(frame: pl.DataFrame) -> memoryview:
    buffer = io.BytesIO()
    text = pl.DataFrame([_writable(values.alias("")).alias(str(place)) for place, values in enumerate(frame)])
    # A \. alone on its line would end the data, unless it is quoted.
    text.write_csv(buffer, include_header=False, quote_style="non_numeric" if text.width == 1 else "necessary")
    return buffer.getbuffer()


def _reads_directly(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Date


def fields(block: bytes, dtypes: Sequence[pl.DataType]) -> list[pl.Series]:
    schema = {f"c{place}": dtype for place, dtype in enumerate(dtypes)}
    return pl.read_csv(block, schema=schema).get_columns()


def _parse(given: pl.Series, column: Column, wanted: pl.DataType) -> Parsed:
    if is_padded(column):
        given = given.str.strip_chars_end(" ")
    is_duration = column.declared.startswith("interval") and wanted == pl.Duration
    described = column.dtype or (pl.Duration("us") if is_duration else pl.String())
    if given.dtype == wanted:
        return Parsed(given, given)
    values = convert(_from_text(given, described), wanted).values
    fits = values.null_count() == given.null_count()
    return Parsed(given, values, None if fits else values.is_null() & given.is_not_null())


def _from_text(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Null for what the type has no value for."""
    if isinstance(dtype, pl.List):
        return _from_array(text, dtype)
    if dtype == pl.Binary:
        return text.str.slice(2).str.decode("hex")
    if dtype == pl.Boolean:
        return text == "t"
    if dtype == ZONED:
        return _from_text(text.str.strip_suffix("+00"), pl.Datetime("us")).dt.replace_time_zone("UTC")
    if isinstance(dtype, pl.Duration):
        return _from_interval(text)
    if isinstance(dtype, pl.Datetime):
        return text.str.to_datetime(_MOMENT, time_unit="us", strict=False, cache=False)
    return text.cast(dtype) if dtype.is_float() else convert(text, dtype).values


def _from_interval(text: pl.Series) -> pl.Series:
    """Null for one with months, which have no fixed length."""
    days, sign, hours, minutes, seconds, fraction = (pl.nth(place) for place in range(6))
    numbers = [
        part.cast(pl.Int128).fill_null(0) for part in (days, hours, minutes, seconds, fraction.str.pad_end(6, "0"))
    ]
    time = ((numbers[1] * 60 + numbers[2]) * 60 + numbers[3]) * 10**6 + numbers[4]
    total = numbers[0] * 86_400 * 10**6 + pl.when(sign == "-").then(0 - time).otherwise(time)
    parts = text.str.extract_groups(_INTERVAL).struct.unnest()
    known = pl.when(days.is_not_null() | hours.is_not_null()).then(total.cast(pl.Int64, strict=False))
    return parts.select(known.cast(pl.Duration("us"))).to_series()


def _from_array(text: pl.Series, dtype: pl.List) -> pl.Series:
    item = pl.element()
    unquoted = item.str.slice(1).str.head(-1).str.replace_all(r"(?s)\\(.)", "$1")
    items = text.str.extract_all(_ARRAY_ITEM).list.eval(
        pl.when(item.str.starts_with('"')).then(unquoted).when(item != "NULL").then(item)
    )
    inner = dtype.inner if isinstance(dtype.inner, pl.DataType) else dtype.inner()
    values = items.list.eval(item.map_batches(lambda each: _from_text(each, inner), inner, is_elementwise=True))
    flat = ~text.str.contains(NOT_A_LIST)
    complete = values.list.drop_nulls().list.len() == items.list.drop_nulls().list.len()
    return pl.select(pl.when(flat & complete).then(values)).to_series()


def _writable(values: pl.Series) -> pl.Series:
    return (
        values.to_frame("v").select(_as_field(pl.col("v"), values.dtype)).to_series()
        if _is_special(values.dtype)
        else values
    )


def _is_special(dtype: pl.DataType) -> bool:
    return dtype.is_nested() or isinstance(dtype, pl.Binary | pl.Duration)


def _as_field(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The text of any value, also as an array's item."""
    if isinstance(dtype, pl.Array):
        return _as_field(values.arr.to_list(), pl.List(dtype.inner))
    if isinstance(dtype, pl.List):
        item = _as_field(pl.element(), dtype.inner)  # type: ignore[arg-type]
        if not isinstance(dtype.inner, pl.List | pl.Array):
            item = '"' + item.str.replace_many(["\\", '"'], ["\\\\", '\\"']) + '"'
        return "{" + values.list.eval(item.fill_null("NULL")).list.join(",") + "}"
    if isinstance(dtype, pl.Struct):
        return pl.when(values.is_not_null()).then(values.struct.json_encode())
    if dtype == pl.Binary:
        return "\\x" + values.bin.encode("hex")
    if dtype == pl.Duration:
        return values.dt.total_microseconds().cast(pl.String) + " microseconds"
    if dtype == pl.Time:
        return values.dt.to_string("iso")
    return values.cast(pl.String).str.strip_suffix(".0") if dtype.is_float() else values.cast(pl.String)
