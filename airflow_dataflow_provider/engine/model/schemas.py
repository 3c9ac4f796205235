"""Checks on columns, with messages that name them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import polars as pl

from airflow_dataflow_provider.engine.model.errors import ColumnError

_MAX_LISTED = 30


def require_columns(schema: Collection[str], names: Iterable[str], where: str = "its input") -> None:
    if missing := [name for name in names if name not in schema]:
        raise ColumnError(f"{where} has no column {_listed(missing)}. Its columns are: {_listed(schema) or 'none'}.")


def untyped(schema: Mapping[str, pl.DataType]) -> list[str]:
    """The columns whose type is not known yet. They have the dtype Null, and no value."""
    return [name for name, dtype in schema.items() if _is_untyped(dtype)]


def united(first: pl.Schema, second: pl.Schema) -> pl.Schema:
    """`first`, with what it does not know taken from `second`: the type of a column, or all the columns."""
    if not first:
        return second
    return pl.Schema({name: _filled(dtype, second.get(name)) for name, dtype in first.items()})


def describe_difference(expected: pl.Schema, actual: pl.Schema) -> str:
    """Why `actual` cannot be given the `expected` schema; empty if it can. Order and unknown types do not count."""
    faults = [f"column {name!r} is missing" for name in expected if name not in actual]
    for name, dtype in actual.items():
        if name not in expected:
            faults.append(f"column {name!r} is extra")
        elif _filled(dtype, expected[name]) != expected[name]:
            faults.append(f"column {name!r} is {dtype}, not {expected[name]}")
    return "; ".join(faults[:_MAX_LISTED])


def conformed(batch: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """The batch in this schema, from which `describe_difference` finds no difference."""
    if not batch.width:
        return schema.to_frame()
    if batch.columns == schema.names() and batch.dtypes == schema.dtypes():
        return batch
    return pl.DataFrame({name: batch.get_column(name).cast(dtype) for name, dtype in schema.items()})


def _is_untyped(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_is_untyped(field.dtype) for field in dtype.fields)
    return _is_untyped(dtype.inner) if isinstance(dtype, pl.List) else isinstance(dtype, pl.Null)


def _filled(dtype: Any, model: Any) -> Any:
    """`dtype`, with each Null in it replaced by what `model` has in that place."""
    if isinstance(dtype, pl.List) and isinstance(model, pl.List):
        return pl.List(_filled(dtype.inner, model.inner))
    if isinstance(dtype, pl.Struct) and isinstance(model, pl.Struct):
        fields = model.to_schema()
        return pl.Struct({each.name: _filled(each.dtype, fields.get(each.name)) for each in dtype.fields})
    return model if isinstance(dtype, pl.Null) and model is not None else dtype


def _listed(names: Iterable[str]) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:_MAX_LISTED]) + (", ..." if len(quoted) > _MAX_LISTED else "")
