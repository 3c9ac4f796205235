"""What every join agrees on: its keys' types and its output's columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl

from airflow_dataflow_provider.engine import ColumnError, DataflowError, require_columns
from airflow_dataflow_provider.keys.names import columns_of, renamed
from airflow_dataflow_provider.keys.types import common_type


def key_types(
    left: pl.Schema, right: pl.Schema, on: Mapping[str, str], sides: tuple[str, str] = ("left", "right")
) -> list[pl.DataType]:
    """For each pair of keys, the type in which to compare them."""
    require_columns(left, on.keys(), f"its {sides[0]} input")
    require_columns(right, on.values(), f"its {sides[1]} input")
    types = []
    for left_key, right_key in on.items():
        dtype = common_type(left[left_key], right[right_key])
        if dtype is None:
            raise ColumnError(
                f"the key {left_key!r} is {left[left_key]} in its {sides[0]} input and {right_key!r} is "
                f"{right[right_key]} in its {sides[1]} input, which cannot be compared without loss. "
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


class JoinLayout:
    """A join gives the left columns, then the right ones but for its keys. A key is filled from either side.

    Pass each side's batches through `left` or `right`. Both then have the keys `self.keys`, in the same types.
    """

    def __init__(self, left: pl.Schema, right: pl.Schema, on: Mapping[str, str], how: str, suffix: str | None) -> None:
        self.keys = list(on)
        self.how: Any = how
        self._types = dict(zip(on, key_types(left, right, on), strict=True))
        self._right_names = {right_key: left_key for left_key, right_key in on.items()}
        names = left.names()
        for name in [] if how in ("semi", "anti") else right:
            if name in self._right_names:
                continue
            new_name = name + suffix if suffix and name in left else name
            if new_name in left or (new_name != name and new_name in right):
                raise ColumnError(
                    f"both inputs have a column {new_name!r}. Rename one, leave it out with Select, or set suffix=."
                )
            self._right_names[name] = new_name
            names.append(new_name)
        self._names = names

    def left(self, batch: pl.DataFrame) -> pl.DataFrame:
        changed = [widen(batch[key], dtype) for key, dtype in self._types.items() if batch[key].dtype != dtype]
        return batch.with_columns(changed) if changed else batch

    def right(self, batch: pl.DataFrame) -> pl.DataFrame:
        return self.left(renamed(batch, self._right_names))

    def join(self, left: pl.DataFrame, right: pl.DataFrame, **options: Any) -> pl.DataFrame:
        """Join two frames that came through `left` and `right`. Null keys match nothing."""
        if self.how == "cross":
            return left.join(right, how="cross", **options)
        places = [pl.nth(frame.get_column_index(key)) for frame in (left, right) for key in self.keys]
        count = len(self.keys)
        joined = left.join(
            right, left_on=places[:count], right_on=places[count:], how=self.how, coalesce=True, **options
        )
        return joined if joined.columns == self._names else columns_of(joined, self._names)
