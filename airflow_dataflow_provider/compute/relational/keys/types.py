"""The type in which two keys can be compared without loss."""

from __future__ import annotations

import polars as pl

_SIGNED = [pl.Int8(), pl.Int16(), pl.Int32(), pl.Int64(), pl.Int128()]
_UNSIGNED = [pl.UInt8(), pl.UInt16(), pl.UInt32(), pl.UInt64(), pl.UInt128()]
_BITS: dict[pl.DataType, int] = {
    dtype: 8 << place for family in (_SIGNED, _UNSIGNED) for place, dtype in enumerate(family)
}
_FLOAT64_EXACT_BITS = 53
_TIME_UNITS = ["ms", "us", "ns"]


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
