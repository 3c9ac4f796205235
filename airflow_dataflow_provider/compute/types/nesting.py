"""What lists and structs hold, at any depth."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import polars as pl


def leaves(dtype: Any) -> Iterator[type[pl.DataType]]:
    """The kinds of the plain values in a type."""
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from leaves(field.dtype)
    elif isinstance(dtype, pl.List | pl.Array):
        yield from leaves(dtype.inner)
    else:
        yield dtype.base_type()


def not_finite(values: pl.Series) -> pl.Series:
    """The rows that hold NaN or infinity, which Polars would write to JSON as null."""
    values = values.alias("")  # Series methods take a name such as ^a$ for a pattern.
    if isinstance(values.dtype, pl.Struct):
        return pl.select(pl.any_horizontal(False, *map(not_finite, values.struct.unnest()))).to_series()
    if isinstance(values.dtype, pl.List | pl.Array):
        items = pl.DataFrame({"item": values}).with_row_index().explode("item")
        rows = items["index"].filter(not_finite(items["item"]))
        return pl.repeat(False, len(values), eager=True).scatter(rows, True)
    if values.dtype.is_float():
        return ~values.is_finite().fill_null(True)
    return pl.repeat(False, len(values), eager=True)
