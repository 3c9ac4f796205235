"""COPY's binary format, which a server loads in little more than half the time of CSV.

The server cannot tell a value of the wrong type here, so this is only for columns of just the types below.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from airflow_dataflow_provider.connectors.sql.table import Column, Table

_START = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_END = b"\xff\xff"
_LAYOUTS = {
    "boolean": "?",
    "smallint": ">i2",
    "integer": ">i4",
    "bigint": ">i8",
    "real": ">f4",
    "double precision": ">f8",
    "date": ">i4",
    "timestamp without time zone": ">i8",
    "timestamp with time zone": ">i8",
}
_VARYING = ("text", "character varying", "character", "bytea")
_DAYS_TO_YEAR_1, _DAYS_TO_2000, _DAYS_TO_10000 = -719_162, 10_957, 2_932_897
_MOST_SCALE = 16
_NEGATIVE = 0x4000

Number = tuple[Any, str]
"""A NumPy array with a number for each row, or one number for all; and its layout."""


def encode(frame: pl.DataFrame, table: Table) -> list[bytes | memoryview] | None:
    """The data of one COPY. None if a column needs CSV."""
    columns = [(values.alias(""), table.columns[values.name]) for values in frame]
    if not all(_is_supported(values, column) for values, column in columns):
        return None
    # A row is its count of values, then each one's length (-1 for a null) and bytes.
    pieces: list[Any] = []
    adjoining: list[Number] = [(frame.width, ">i2")]
    lengths: Any
    for values, column in columns:
        if _base_type(column) in _VARYING:
            binary = values.cast(pl.Binary)
            data, lengths = _as_arrow(binary), binary.bin.size().cast(pl.Int32).to_numpy()
        else:
            numbers = _numbers(values, column)
            lengths = _row_type(numbers).itemsize
            if not values.has_nulls():
                adjoining += [(lengths, ">i4"), *numbers]
                continue
            data = _packed(numbers, frame.height, present=values.is_not_null().to_numpy())
        if values.has_nulls():
            lengths = np.where(values.is_null().to_numpy(), -1, lengths)
        pieces += [_packed([*adjoining, (lengths, ">i4")], frame.height), data]
        adjoining = []
    if adjoining:
        pieces.append(_packed(adjoining, frame.height))
    nothing = _as_arrow(pl.Series([b""]))[0]  # Given a Python value, pyarrow would import pandas.
    rows = pc.binary_join_element_wise(*pieces, nothing, null_handling="replace")
    return [_START, memoryview(rows.buffers()[2]).cast("B")[: rows.total_values_length], _END]


def _base_type(column: Column) -> str:
    return re.sub(r"\(.*\)", "", column.declared)


def _per_day(values: pl.Series) -> int:
    return 1 if values.dtype == pl.Date else 86_400 * 10**6


def _is_supported(values: pl.Series, column: Column) -> bool:
    if values.dtype != column.dtype:
        return False
    if isinstance(values.dtype, pl.Decimal):
        return values.dtype.scale <= _MOST_SCALE and _lies_within(values, 1 - 2**63, 2**63)
    if isinstance(values.dtype, pl.Date | pl.Datetime):
        day = _per_day(values)
        return _base_type(column) in _LAYOUTS and _lies_within(values, _DAYS_TO_YEAR_1 * day, _DAYS_TO_10000 * day)
    return _base_type(column) in (*_LAYOUTS, *_VARYING)


def _lies_within(values: pl.Series, start: int, end: int) -> bool:
    stored: Any = values.to_physical()
    return start <= (stored.min() or 0) and (stored.max() or 0) < end


def _numbers(values: pl.Series, column: Column) -> list[Number]:
    stored = values.to_physical()
    stored = stored.fill_null(strategy="zero") if stored.has_nulls() else stored
    if isinstance(values.dtype, pl.Decimal):
        return [(word, ">i2") for word in _numeric_words(stored.cast(pl.Int64).to_numpy(), values.dtype.scale)]
    numbers = stored.to_numpy() - _DAYS_TO_2000 * _per_day(values) if values.dtype.is_temporal() else stored.to_numpy()
    return [(numbers, _LAYOUTS[_base_type(column)])]


def _numeric_words(units: Any, scale: int) -> list[Any]:
    """The count of digits, the first one's power, the sign, the scale, and the digits in base 10,000."""
    whole, fraction = np.divmod(np.abs(units), 10**scale)
    before, after = -(-len(str(whole.max())) // 4), -(-scale // 4)
    fraction *= 10 ** (4 * after - scale)
    digits = [
        number // 10_000**power % 10_000
        for number, count in [(whole, before), (fraction, after)]
        for power in reversed(range(count))
    ]
    return [len(digits), before - 1, (units < 0) * _NEGATIVE, scale, *digits]


def _row_type(numbers: list[Number]) -> np.dtype[Any]:
    return np.dtype([("", layout) for _, layout in numbers])


def _as_arrow(values: pl.Series) -> Any:
    return values.to_arrow(compat_level=pl.CompatLevel.oldest())


def _packed(numbers: list[Number], height: int, present: Any = None) -> Any:
    """Each row's numbers, side by side, as one value of an Arrow array of bytes."""
    rows = np.empty(height, _row_type(numbers))
    for place, (number, _) in enumerate(numbers):
        rows[f"f{place}"] = number
    offsets = np.arange(0, rows.nbytes + 1, rows.itemsize, dtype=np.int64)
    validity = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(pa.large_binary(), height, [validity, pa.py_buffer(offsets), pa.py_buffer(rows)])
