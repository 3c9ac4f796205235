"""What every join agrees on: its keys' types and its output's columns."""

from __future__ import annotations

from collections.abc import Container, Mapping

import polars as pl

from airflow_dataflow_provider.compute.relational.keys.frames import columns_of, renamed, schema_of
from airflow_dataflow_provider.compute.relational.keys.types import common_type
from airflow_dataflow_provider.engine import ColumnError, DataflowError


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


class JoinLayout:
    """A join gives the left columns, then the right ones but for its keys. A key is filled from either side.

    It takes a batch of each side. Pass all their batches through `left` or `right`: both sides then have the keys
    `self.keys`, in the same types.
    """

    def __init__(
        self, left: pl.DataFrame, right: pl.DataFrame, on: Mapping[str, str], how: str, suffix: str | None
    ) -> None:
        self.keys = list(on)
        self.how = how
        self.keeps_left = how in ("left", "full", "anti")
        """Whether left rows without a match are in the output."""
        self.keeps_right = how in ("right", "full")
        self._types = dict(zip(on, key_types(left, right, on), strict=True))
        keys = {right_key: left_key for left_key, right_key in on.items()}
        added = {} if how in ("semi", "anti") else _added_names(set(left.columns), right.columns, keys, suffix)
        self.added = list(added.values())
        self._right_names = keys | added
        self.empty = self.left(left.clear()).hstack(renamed(right.clear(), added))
        """The output's columns."""

    def left(self, batch: pl.DataFrame) -> pl.DataFrame:
        changed = [widen(batch[key], dtype) for key, dtype in self._types.items() if batch[key].dtype != dtype]
        return batch.with_columns(changed) if changed else batch

    def right(self, batch: pl.DataFrame) -> pl.DataFrame:
        return self.left(renamed(batch, self._right_names))

    def padded(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows of one side, with nulls for the other's columns."""
        own, names = set(rows.columns), self.empty.columns
        if not (missing := [name for name in names if name not in own]):
            return columns_of(rows, names)
        nulls = columns_of(self.empty, missing)[pl.Series(dtype=pl.UInt32).clear(rows.height)]
        return columns_of(rows.hstack(nulls), names)


def _added_names(left: set[str], right: list[str], keys: Container[str], suffix: str | None) -> dict[str, str]:
    added = {name: name + suffix if suffix and name in left else name for name in right if name not in keys}
    for name, new_name in added.items():
        if new_name in left or (new_name != name and new_name in right):
            raise ColumnError(
                f"both inputs have a column {new_name!r}. Rename one, leave it out with Select, or set suffix=."
            )
    return added
