"""Key columns: the `on=` and `by=` arguments, and the type in which two keys are compared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.relational.frames import schema_of
from airflow_dataflow_provider.engine import ColumnError, DataflowError, InvalidFlow

Names = str | Sequence[str]
NamePairs = Names | Mapping[str, str]
_SIGNED = [pl.Int8(), pl.Int16(), pl.Int32(), pl.Int64(), pl.Int128()]
_UNSIGNED = [pl.UInt8(), pl.UInt16(), pl.UInt32(), pl.UInt64(), pl.UInt128()]
_FLOAT64_EXACT_BITS = 53
_TIME_UNITS = ["ms", "us", "ns"]


def name_list(names: Names, argument: str) -> list[str]:
    """One or more distinct column names."""
    listed: list[Any] = list(names) if isinstance(names, list | tuple) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise InvalidFlow(f"{argument}= is a column name or a list of them. Compute others first, with DerivedColumn.")
    if len(set(listed)) < len(listed):
        raise InvalidFlow(f"{argument}= names a column twice: {listed}.")
    return listed


def name_pairs(names: NamePairs, argument: str) -> dict[str, str]:
    """A mapping from names to names, where a plain name stands for itself."""
    if isinstance(names, Mapping):
        return dict(zip(name_list(list(names), argument), name_list(list(names.values()), argument), strict=True))
    return {name: name for name in name_list(names, argument)}


_BITS: dict[pl.DataType, int] = {
    dtype: 8 << position for family in (_SIGNED, _UNSIGNED) for position, dtype in enumerate(family)
}


def common_type(left: pl.DataType, right: pl.DataType) -> pl.DataType | None:
    """The type that holds every value of both, or None."""
    if left == right:
        return left
    for one, other in ((left, right), (right, left)):
        if one == pl.Null:
            return other
        if one.is_float() and (other.is_float() or _BITS.get(other, 128) <= _FLOAT64_EXACT_BITS):
            return pl.Float64()
        if isinstance(one, pl.Decimal) and (other.is_integer() or isinstance(other, pl.Decimal)):
            return pl.Decimal(38, max(one.scale, getattr(other, "scale", 0)))
    if left.is_integer() and right.is_integer():
        if left.is_signed_integer() == right.is_signed_integer():
            return max(left, right, key=_BITS.__getitem__)
        needed = max(_BITS[dtype] + dtype.is_unsigned_integer() for dtype in (left, right))
        return next((dtype for dtype in _SIGNED if _BITS[dtype] >= needed), None)
    if all(isinstance(dtype, pl.String | pl.Categorical | pl.Enum) for dtype in (left, right)):
        return pl.String()
    if isinstance(left, pl.Duration) and isinstance(right, pl.Duration):
        return max(left, right, key=lambda dtype: _TIME_UNITS.index(dtype.time_unit))
    if isinstance(left, pl.Datetime) and isinstance(right, pl.Datetime):
        finer = max(left.time_unit, right.time_unit, key=_TIME_UNITS.index)
        return pl.Datetime(finer, left.time_zone) if bool(left.time_zone) == bool(right.time_zone) else None
    return None


def key_types(
    left: pl.DataFrame, right: pl.DataFrame, on: Mapping[str, str], sides: tuple[str, str] = ("left", "right")
) -> list[pl.DataType]:
    """For each pair of keys, the type in which to compare them."""
    lefts = schema_of(left, list(on), f"its {sides[0]} input")
    rights = schema_of(right, list(on.values()), f"its {sides[1]} input")
    types = []
    for left_key, right_key in on.items():
        dtype = common_type(lefts[left_key], rights[right_key])
        if dtype is None:
            raise ColumnError(
                f"the key {left_key!r} is {lefts[left_key]} in its {sides[0]} input and {right_key!r} is "
                f"{rights[right_key]} in its {sides[1]} input, which cannot be compared without loss. "
                "Convert one of them first, with DataConversion."
            )
        types.append(dtype)
    return types


def widen(key: pl.Series, dtype: pl.DataType) -> pl.Series:
    if key.dtype == dtype:
        return key
    widened = key.cast(dtype, strict=False)
    # A finer time unit or a larger scale has a smaller range.
    narrowed = key.dtype.is_temporal() and not widened.cast(key.dtype).equals(key)
    if narrowed or widened.null_count() > key.null_count():
        raise DataflowError(f"a value of the key {key.name!r} does not fit {dtype}. Convert the other key instead.")
    return widened
