"""YYYY-MM-DD by arithmetic on eight bytes at a time, which is several times as quick as Polars' parser."""

from __future__ import annotations

import functools

import numpy as np
import polars as pl
from numpy.typing import NDArray

from airflow_dataflow_provider.compute.types.masks import spread

_ZERO = int.from_bytes(b"0000-00-", "little")
_OVER_NINE = int.from_bytes(b"\x76\x76\x76\x76\x7f\x76\x76\x7f", "little")
_HIGH_BITS = int.from_bytes(b"\x80" * 8, "little")
_MONTH_SLOTS = 16


def parse_iso_dates(text: pl.Series) -> pl.Series | None:
    """None unless each value is null or a date in exactly that form."""
    dates = text.drop_nulls() if text.has_nulls() else text
    if not len(dates) or not (dates.str.len_bytes() == 10).all():
        return None
    data = dates.cast(pl.Binary).bin.reinterpret(dtype=pl.Array(pl.UInt8, 10)).to_numpy().reshape(-1)
    digits = np.ndarray(len(dates), "<u8", data, 0, 10) ^ np.uint64(_ZERO)
    if np.bitwise_or.reduce(digits | (digits + _OVER_NINE)) & _HIGH_BITS:
        return None
    pairs = (digits * 10 + (digits >> 8)).astype("<u8", copy=False).view(np.uint8)  # Each digit with the next.
    year, month = pairs[0::8] * np.int32(100) + pairs[2::8], pairs[5::8]
    tens, ones = data[8::10] - np.uint8(48), data[9::10] - np.uint8(48)
    if month.max() > 12 or tens.max() > 3 or ones.max() > 9:
        return None
    day = tens * np.uint8(10) + ones
    packed = _months().take(year * _MONTH_SLOTS + month)
    if (day - np.uint8(1) >= (packed & 31)).any():
        return None
    days = pl.Series((packed >> 5) + day).cast(pl.Date)
    return days if len(days) == len(text) else spread(days, text.is_not_null())


@functools.cache
def _months() -> NDArray[np.int32]:
    """For each year and month, the number of the day before it, then its length in five bits."""
    starts = np.arange("0001-01", "10000-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int32)
    table = np.zeros((10_000, _MONTH_SLOTS), np.int32)
    table[1:, 1:13] = ((starts[:-1] - 1) << 5 | np.diff(starts)).reshape(-1, 12)
    return table.reshape(-1)
