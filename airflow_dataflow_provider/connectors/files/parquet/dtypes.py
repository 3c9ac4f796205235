"""Questions about a column's type that look inside lists, structs and maps too."""

from __future__ import annotations

import polars as pl

from airflow_dataflow_provider.compute.types.digits import MAX_DECIMAL_DIGITS
from airflow_dataflow_provider.compute.types.nesting import leaf_types, map_leaves


def holds_nanoseconds(dtype: pl.DataType) -> bool:
    return any(isinstance(each, pl.Datetime) and each.time_unit == "ns" for each in leaf_types(dtype))


def holds_long_decimal(dtype: pl.DataType) -> bool:
    return any(getattr(each, "precision", 0) > MAX_DECIMAL_DIGITS for each in leaf_types(dtype))


def in_microseconds(dtype: pl.DataType) -> pl.DataType:
    return map_leaves(lambda each: pl.Datetime("us", each.time_zone) if each == pl.Datetime else each, dtype)
