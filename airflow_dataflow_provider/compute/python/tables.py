"""Polars, pandas and Arrow tables, and dicts of columns, all as named columns."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.compute.python.fitting import Values
from airflow_dataflow_provider.engine import DataflowError


class Table(NamedTuple):
    """A column is a Series, or Python values that have yet to get a type."""

    columns: dict[str, Values]
    height: int

    @classmethod
    def of(cls, columns: dict[str, Values]) -> Table:
        heights = {len(values) for values in columns.values()}
        if len(heights) > 1:
            raise DataflowError(
                f"its columns have different lengths, from {min(heights)} to {max(heights)}. "
                "For one row, put the dict in a list."
            )
        return cls(columns, max(heights, default=0))


def as_table(data: Any) -> Table | None:
    """`data`, if it is a frame of some library."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        return _from_pandas(data)
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    elif hasattr(data, "__arrow_c_stream__") and not isinstance(data, pl.DataFrame):
        data = pl.DataFrame(data)
    if not isinstance(data, pl.DataFrame):
        return None
    return Table({column.name: column for column in data.get_columns()}, data.height)


def from_columns(data: Mapping[str, Any]) -> Table | None:
    """`data`, if each of its values is a column."""
    columns: dict[str, Values] = {}
    for name, values in data.items():
        if isinstance(values, Sequence) and not isinstance(values, str | bytes):
            columns[name] = list(values)
        elif hasattr(values, "__array__") and hasattr(values, "__len__"):
            columns[name] = _from_array(values)
        else:
            return None
    return Table.of(columns)


def _from_pandas(frame: Any) -> Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()  # A named index is data, such as the keys of a groupby.
    columns = {str(name): _from_array(values) for name, values in frame.items()}
    if len(columns) < len(frame.columns):
        raise DataflowError("its pandas frame has two columns of one name. Rename one.")
    return Table(columns, len(frame))


def _from_array(values: Any) -> Values:
    if isinstance(values, pl.Series):
        return values
    if str(getattr(values, "dtype", "")) != "object":
        return pl.Series(values)
    # Any mix of Python values, which the libraries' own conversions would coerce. There, NaN means missing.
    return [None if isinstance(value, float) and value != value else value for value in values]
