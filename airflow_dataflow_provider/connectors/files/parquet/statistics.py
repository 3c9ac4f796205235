"""The least and the greatest value of a column in each row group, as the footer records them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

_TIME_UNITS: dict[str, Any] = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


def bounds(metadata: Any, types: Mapping[str, pl.DataType]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Two frames with a row for each group. A bound is null where the file has none that can be trusted."""
    places = {metadata.schema.column(place).path: place for place in range(metadata.num_columns)}
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    least, greatest = {}, {}
    for name, dtype in types.items():
        found = [group.column(places[name]).statistics if name in places else None for group in groups]
        least[name], greatest[name] = (_bound(found, side, dtype) for side in ("min", "max"))
    return pl.DataFrame(least or None, height=len(groups)), pl.DataFrame(greatest or None, height=len(groups))


def _bound(statistics: list[Any], side: str, dtype: pl.DataType) -> pl.Series:
    def values(attribute: str) -> list[Any]:
        return [getattr(each, attribute) if each and each.has_min_max else None for each in statistics]

    try:
        if isinstance(dtype, pl.Datetime):  # Python's own times have no nanoseconds.
            unit = json.loads(next(filter(None, statistics)).logical_type.to_json())["timeUnit"]
            counts = pl.Series(values(f"{side}_raw"), dtype=pl.Int64)
            return counts.cast(pl.Datetime(_TIME_UNITS[unit], dtype.time_zone)).cast(dtype)
        if dtype.is_integer() or dtype.is_decimal() or dtype in (pl.String, pl.Date):  # Those of floats leave out NaN.
            return pl.Series(values(side), dtype=dtype)
    except (ValueError, TypeError, KeyError, OverflowError, StopIteration):  # Such as text cut in mid-character.
        pass
    return pl.Series(dtype=dtype).clear(len(statistics))
