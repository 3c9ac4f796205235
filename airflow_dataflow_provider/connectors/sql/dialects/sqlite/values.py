"""SQLite's declared types, and the forms in which it stores values."""

from __future__ import annotations

import datetime
import re
from dataclasses import replace
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.types.digits import FLOAT_DIGITS
from airflow_dataflow_provider.connectors.sql.fitting import changed_by_float
from airflow_dataflow_provider.connectors.sql.reading import infer_dtype
from airflow_dataflow_provider.connectors.sql.table import Column

EXACT_DECIMAL = "DECIMAL_BLOB"
"""BLOB in a type's name stops SQLite from turning text into floats, so that long decimals can be kept as text."""
DURATION = "DURATION_TEXT"


def declared_column(name: str, declared: str) -> Column:
    """SQLite enforces no declared length, and goes by the words within a type's name."""
    column = replace(Column.parse(name, declared.replace("[]", "")), length=None, through_float=False)
    words = declared.upper()
    if words == DURATION:
        return Column(name, declared, pl.Duration("us"))
    if "INT" in words and not words.startswith(("INTERVAL", "POINT")):
        return Column(name, declared, pl.Int64())
    if words.startswith(("DECIMAL", "NUMERIC")):
        return replace(column, through_float=not re.search("BLOB|TEXT", words))
    if re.search("CHAR|CLOB|TEXT", words):
        return Column(name, declared, pl.String())
    if re.search("REAL|FLOA|DOUB", words):
        return Column(name, declared, pl.Float64())
    if "BLOB" in words:  # A view calls its untyped columns BLOB.
        return Column(name, declared)
    is_unknown = bool(declared) and column.dtype is None
    return replace(column, second_scale=None, through_float=is_unknown, respells_numbers=is_unknown)


def exact_moment(value: Any) -> Any:
    """One spelling for all of a moment's ISO spellings. `julianday` would drop its microseconds."""
    try:
        moment = datetime.datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return value
    return (moment.replace(tzinfo=None) - (moment.utcoffset() or datetime.timedelta())).isoformat()


def sampled_dtype(values: list[Any], column: Column) -> pl.DataType:
    is_empty_blob = column.declared.upper() == "BLOB" and all(value is None for value in values)
    return pl.Binary() if is_empty_blob else infer_dtype(values)


def stored_values(values: pl.Series, column: Column) -> list[Any]:
    if column.declared.upper().startswith(EXACT_DECIMAL):
        return _exact_decimals(values)
    if column.through_float and getattr(values.dtype, "precision", 99) <= FLOAT_DIGITS:
        return values.cast(pl.Float64).to_list()
    return _storable(values)


def _storable(values: pl.Series) -> list[Any]:
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime):
        zoned = values.dt.convert_time_zone("UTC") if dtype.time_zone else values
        values = zoned.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + ("+00:00" if dtype.time_zone else ""))
    elif dtype.is_temporal():
        values = values.dt.to_string("iso")
    elif dtype.is_decimal():
        values = values.cast(pl.String)
    return values.to_list()


def _exact_decimals(values: pl.Series) -> list[Any]:
    """Floats, which SQL can compare, but text for each value that a float would change."""
    text = values.cast(pl.String)
    return [
        exact if changed else rounded
        for exact, rounded, changed in zip(text, text.cast(pl.Float64), changed_by_float(text), strict=True)
    ]


def stored_parameter(value: Any) -> Any:
    """A parameter in the form in which such a value is loaded."""
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    series = pl.Series([value])
    if series.dtype.is_decimal():  # As text, it would compare as greater than any number.
        return _exact_decimals(series)[0]
    return str(value) if series.dtype == pl.Object else _storable(series)[0]
