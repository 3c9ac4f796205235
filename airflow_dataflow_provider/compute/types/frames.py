"""Converts the columns of a frame, and sets aside the rows that do not fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from airflow_dataflow_provider.compute.types.columns import Conversion, Converted


class ConvertedRows(NamedTuple):
    frame: pl.DataFrame
    """The rows in which every value fits."""
    misfits: pl.Series | None = None
    """True for each other row of the input; None if there is none."""
    column: pl.Series | None = None
    """For each of those rows, the first column that does not fit."""
    message: pl.Series | None = None


def convert_columns(frame: pl.DataFrame, conversions: Mapping[str, Conversion]) -> ConvertedRows:
    """Convert the named columns in place, and set aside the rows that have a misfit."""
    results = apply_all(frame, conversions)
    if not results:
        return ConvertedRows(frame)
    converted = frame.clone()
    for index, name in enumerate(frame.columns):
        if name in results:
            converted.replace_column(index, results[name].values)
    failed = {name: mask for name in conversions if name in results and (mask := results[name].misfits) is not None}
    if not failed:
        return ConvertedRows(converted)
    misfits = pl.repeat(False, frame.height, eager=True)
    reasons = []
    for name, mask in failed.items():
        first = mask & ~misfits
        message = conversions[name].explain(frame[name].filter(first))
        reasons.append(pl.DataFrame({"row": first.arg_true(), "message": message}).with_columns(column=pl.lit(name)))
        misfits |= mask
    ordered = pl.concat(reasons).sort("row")
    return ConvertedRows(converted.filter(~misfits), misfits, ordered["column"], ordered["message"])


def apply_all(frame: pl.DataFrame, conversions: Mapping[str, Conversion]) -> dict[str, Converted]:
    """Columns that convert alike go end to end through one call, or a wide table would spend its time in Python."""
    alike: dict[tuple[Conversion, pl.DataType], list[pl.Series]] = {}
    for name, dtype in zip(frame.columns, frame.dtypes, strict=True):
        conversion = conversions.get(name)
        if conversion and (dtype != conversion.dtype or conversion.spelling.null_values):
            alike.setdefault((conversion, dtype), []).append(frame.get_column(name))
    results, height = {}, frame.height
    for (conversion, _), columns in alike.items():
        values, misfits = conversion.apply(pl.concat(columns, rechunk=False))
        for index, column in enumerate(columns):
            own = None if misfits is None else misfits.slice(index * height, height)
            own_values = values.slice(index * height, height).alias(column.name)
            results[column.name] = Converted(own_values, own if own is not None and own.any() else None)
    return results
