"""Questions about a column's type that look inside lists, structs and maps too."""

from __future__ import annotations

from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.types.nesting import leaf_types

MAX_PRECISION = 38


def holds_null_type(dtype: pl.DataType) -> bool:
    return any(each == pl.Null for each in leaf_types(dtype))


def holds_nanoseconds(dtype: pl.DataType) -> bool:
    return any(isinstance(each, pl.Datetime) and each.time_unit == "ns" for each in leaf_types(dtype))


def holds_long_decimal(dtype: pl.DataType) -> bool:
    return any(isinstance(each, pl.Decimal) and (each.precision or 0) > MAX_PRECISION for each in leaf_types(dtype))


def in_microseconds(dtype: Any) -> pl.DataType:
    match dtype:
        case pl.Datetime():
            return pl.Datetime("us", dtype.time_zone)
        case pl.List():
            return pl.List(in_microseconds(dtype.inner))
        case pl.Map():
            return pl.Map(in_microseconds(dtype.key), in_microseconds(dtype.value))
        case pl.Struct():
            return pl.Struct({field.name: in_microseconds(field.dtype) for field in dtype.fields})
    return dtype
