"""Casts between types other than text. What would change comes back as null."""

from __future__ import annotations

import polars as pl

from airflow_dataflow_provider.compute.types.masks import only, retry
from airflow_dataflow_provider.compute.types.numbers import parse_number

_FLOAT_NOISE = 2.0**-51
"""The relative error that a few float operations leave: 0.1 + 0.2 is 0.3 within it."""


class NoConversion(Exception):
    """No value of the one type has a counterpart in the other."""


def cast_exactly(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    source = values.dtype
    if source == dtype:
        return values
    if _is_number(source) and _is_number(dtype):
        return _cast_number(values, dtype)
    if isinstance(source, pl.Date | pl.Datetime) and isinstance(dtype, pl.Date | pl.Datetime):
        return _cast_moment(values, dtype)
    if isinstance(source, pl.Duration) and isinstance(dtype, pl.Duration):
        return _round_trip(values, dtype)
    raise NoConversion


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype == pl.Boolean


def _round_trip(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    cast = values.cast(dtype, strict=False)
    return only(cast, cast.cast(values.dtype, strict=False) == values)


def _cast_number(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    source = values.dtype
    if source == pl.Boolean:
        return cast_exactly(values.cast(pl.Int8), dtype)
    if dtype == pl.Boolean:
        return only(values != 0, (values == 0) | (values == 1))
    if source.is_integer() and not dtype.is_float():
        return values.cast(dtype, strict=False)
    if source.is_decimal() and dtype.is_float():
        return cast_exactly(parse_number(values.cast(pl.String), pl.Float64(), inferred=False), dtype)
    if source.is_float() and dtype.is_decimal():
        if source != pl.Float64:
            return parse_number(values.cast(pl.String), dtype, inferred=False)
        return _float_to_decimal(values, dtype)
    if source.is_float() and dtype.is_float():
        return retry(_round_trip(values, dtype), values, lambda rest: _same_when_printed(rest, dtype))
    return _round_trip(values, dtype)


def _float_to_decimal(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    # By way of the shortest text, or 0.1 would be 0.100000000000000006 at a wide scale.
    cast = values.cast(pl.String).cast(dtype, strict=False)
    return only(cast, (cast.cast(pl.Float64) - values).abs() <= values.abs() * _FLOAT_NOISE)


def _same_when_printed(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """0.1 is another number in a narrower float, but still reads 0.1."""
    cast = values.cast(dtype, strict=False)
    read_back = cast.cast(pl.String).cast(values.dtype)
    return only(cast, cast.is_finite() & ((read_back - values).abs() <= values.abs() * _FLOAT_NOISE))


def _cast_moment(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """A time without a zone is read in the target's. One with a zone fits no type without."""
    source_zone, zone = getattr(values.dtype, "time_zone", None), getattr(dtype, "time_zone", None)
    if source_zone and not zone:
        return pl.Series(values.name, dtype=dtype).clear(len(values))
    if source_zone or not isinstance(dtype, pl.Datetime):
        return _round_trip(values, dtype)
    local = _round_trip(values, pl.Datetime(dtype.time_unit))
    return local.dt.replace_time_zone(zone, ambiguous="null", non_existent="null") if zone else local
