"""The CSV that PostgreSQL's COPY writes and reads."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence

import polars as pl

from airflow_dataflow_provider.compute.types import convert
from airflow_dataflow_provider.connectors.sql.reading import Parsed
from airflow_dataflow_provider.connectors.sql.table import ZONED

_ARRAY_ITEM = r'(?s)"(?:[^"\\]|\\.)*"|[^,{}]+'
_MOMENT = "%Y-%m-%d %H:%M:%S%.f"


def header(width: int) -> bytes:
    """Goes before the rows: Polars would take some first values for a byte-order mark or for compression."""
    return ",".join(f"c{place}" for place in range(width)).encode() + b"\n"


def decode(block: bytes, described: Sequence[pl.DataType], wanted: Sequence[pl.DataType]) -> list[Parsed]:
    """Parse whole rows, after their `header`."""
    direct = [
        own if own == want and _reads_directly(own) else pl.String()
        for own, want in zip(described, wanted, strict=True)
    ]
    with contextlib.suppress(pl.exceptions.ComputeError):  # Such as an infinite date.
        return list(map(_parse, fields(block, direct), described, wanted))
    return list(map(_parse, fields(block, [pl.String()] * len(described)), described, wanted))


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


def _parse(given: pl.Series, described: pl.DataType, wanted: pl.DataType) -> Parsed:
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
        offsets = text.str.extract(r"([+-][0-9:]+)$")
        microseconds = {offset: _seconds(offset) * 10**6 for offset in offsets.drop_nulls().unique()}
        local = _from_text(text.str.strip_suffix(offsets), pl.Datetime("us")).to_physical()
        return (local - offsets.replace_strict(microseconds, default=None, return_dtype=pl.Int64)).cast(ZONED)
    if isinstance(dtype, pl.Datetime):
        return text.str.to_datetime(_MOMENT, time_unit="us", strict=False, cache=False)
    return text.cast(dtype) if dtype.is_float() else convert(text, dtype).values


def _seconds(offset: str) -> int:
    """Before standard time, zones were off UTC by odd seconds, which Polars does not parse."""
    parts = zip(offset[1:].split(":"), (3600, 60, 1), strict=False)
    return int(f"{offset[0]}{sum(int(part) * unit for part, unit in parts)}")


def _from_array(text: pl.Series, dtype: pl.List) -> pl.Series:
    item = pl.element()
    unquoted = item.str.slice(1).str.head(-1).str.replace_all(r"(?s)\\(.)", "$1")
    items = text.str.extract_all(_ARRAY_ITEM).list.eval(
        pl.when(item.str.starts_with('"')).then(unquoted).when(item != "NULL").then(item)
    )
    inner = dtype.inner if isinstance(dtype.inner, pl.DataType) else dtype.inner()
    values = items.list.eval(item.map_batches(lambda each: _from_text(each, inner), inner, is_elementwise=True))
    flat = ~text.str.contains(r"^(?:\{\{|\[)")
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
