"""Checks on columns, with messages that name them."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import polars as pl

from airflow_dataflow_provider.engine.model.errors import ColumnError

_MAX_LISTED = 30


def require_columns(schema: Collection[str], names: Iterable[str], where: str = "its input") -> None:
    if missing := [name for name in names if name not in schema]:
        raise ColumnError(f"{where} has no column {_listed(missing)}. Its columns are: {_listed(schema) or 'none'}.")


def describe_difference(expected: pl.Schema, actual: pl.Schema) -> str:
    """How `actual` differs, order aside; empty if it does not."""
    faults = [f"column {name!r} is missing" for name in expected if name not in actual]
    for name, dtype in actual.items():
        if name not in expected:
            faults.append(f"column {name!r} is extra")
        elif dtype != expected[name]:
            faults.append(f"column {name!r} is {dtype}, not {expected[name]}")
    return "; ".join(faults[:_MAX_LISTED])


def _listed(names: Iterable[str]) -> str:
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:_MAX_LISTED]) + (", ..." if len(quoted) > _MAX_LISTED else "")
