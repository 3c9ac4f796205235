"""The one place where Python values become a column. A value that the type cannot hold exactly is a misfit."""

from __future__ import annotations

import contextlib
import enum
import json
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, repeat
from operator import is_not
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.python.inference import NUMBERS, SIMPLE_TYPES, kind_held_by, kind_of, plain
from airflow_dataflow_provider.compute.types import Converted, as_dtype, convert
from airflow_dataflow_provider.compute.types.masks import only
from airflow_dataflow_provider.engine import ColumnError

Values = Sequence[Any] | pl.Series

_CANNOT_BUILD = (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError)


class Accept(enum.Enum):
    """The kinds of value that a column takes."""

    OWN_KIND = enum.auto()
    """Those of its type, where all numbers are one kind: for an inferred type."""
    TEXT_TOO = enum.auto()
    """Also text for a date, time or decimal, which JSON and templates can carry in no other way: for `schema=`."""
    ANY_KIND = enum.auto()
    """Any that converts, itself or as text: for a database driver, whose Python types say little."""


def to_column(values: Values, dtype: pl.DataType, accept: Accept = Accept.OWN_KIND) -> Converted:
    """The column, with a null for each misfit, and a mask of the misfits if there are any."""
    if isinstance(values, pl.Series):
        if values.dtype == dtype:
            return Converted(values, None)
        if not values.dtype.is_nested() and _accepts(dtype, kind_held_by(values.dtype), accept):
            return convert(values.alias(""), dtype)
        values = values.to_list()
    first = next((value for value in values if value is not None), None) if accept is Accept.ANY_KIND else None
    if (kind := type(first)) in (int, str):
        with contextlib.suppress(*_CANNOT_BUILD, ColumnError):  # Polars checks the others' types, which saves a pass.
            return convert(pl.Series(values, dtype=SIMPLE_TYPES[kind]), dtype)
    return plain_to_column(*plain(values), dtype, accept)


def plain_to_column(values: Sequence[Any], kinds: set[type], dtype: pl.DataType, accept: Accept) -> Converted:
    """As `to_column`, for the result of `plain`."""
    column = None
    for kind in kinds:
        if _accepts(dtype, kind, accept):
            alike = values if len(kinds) == 1 else [each if kind_of(type(each)) is kind else None for each in values]
            part = _coerced(alike, kind, dtype) if accept is Accept.ANY_KIND else _exact(alike, kind, dtype, accept)
            column = part if column is None else column.zip_with(column.is_not_null(), part)
    if column is None:
        column = pl.Series(dtype=dtype).clear(len(values))
    if not kinds or not column.has_nulls() or column.count() == sum(map(is_not, values, repeat(None))):
        return Converted(column, None)
    if accept is Accept.ANY_KIND and str in kinds and dtype != pl.String:  # `convert` takes blank text for null.
        values = [None if type(value) is str and not value.strip() else value for value in values]
    misfits = column.is_null() & pl.Series(list(map(is_not, values, repeat(None))), dtype=pl.Boolean)
    return Converted(column, misfits if misfits.any() else None)


def misfit_rows(column: Converted) -> list[int]:
    return [] if column.misfits is None else column.misfits.arg_true().to_list()


def _accepts(dtype: pl.DataType, kind: type, accept: Accept) -> bool:
    wanted = kind_held_by(dtype)
    if accept is Accept.TEXT_TOO and kind is str and wanted in (Decimal, date, datetime, time):
        return True
    return accept is Accept.ANY_KIND or (kind is wanted is not object) or (kind in NUMBERS and wanted in NUMBERS)


def _coerced(values: Sequence[Any], kind: type, dtype: pl.DataType) -> pl.Series:
    """As `_exact`, but what has no direct conversion goes through text."""
    if kind is bytes and dtype != pl.Binary:
        return convert(convert(_series(values, pl.Binary()), pl.String).values, dtype).values
    if kind in SIMPLE_TYPES:
        with contextlib.suppress(*_CANNOT_BUILD, ColumnError):
            return convert(pl.Series(values, dtype=SIMPLE_TYPES[kind]), dtype).values
    as_text = (lambda value: json.dumps(value, default=str)) if kind in (list, dict) else str
    return convert(_series([None if value is None else as_text(value) for value in values], pl.String()), dtype).values


def _exact(values: Sequence[Any], kind: type, dtype: Any, accept: Accept) -> pl.Series:
    """The column for values of one kind, with a null for each misfit."""
    if kind is list:
        return _lists(values, dtype, accept)
    if kind is dict:
        return _structs(values, dtype, accept)
    if kind is Decimal:  # Polars itself would round it.
        column = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    elif kind is datetime or kind is time:
        zone = getattr(dtype, "time_zone", None)
        values = [
            None if value is None or (value.tzinfo is None) != (zone is None) or _has_nanoseconds(value) else value
            for value in values
        ]
        column = _series(values, pl.Time() if kind is time else pl.Datetime("us", zone))
    elif kind is timedelta:
        column = _series([None if _has_nanoseconds(value) else value for value in values], SIMPLE_TYPES[kind])
    elif kind is int:
        try:
            column = pl.Series(values, dtype=pl.Int64)
        except _CANNOT_BUILD:
            column = _series([None if value is None else format(value, "d") for value in values], pl.String())
    else:
        column = _series(values, SIMPLE_TYPES[kind])
    return column if column.dtype == dtype else convert(column, dtype).values


def _has_nanoseconds(value: object) -> bool:
    """Whether it is one of pandas' times or durations, with digits that Python's own would cut."""
    return bool(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0))


def _series(values: Sequence[Any], dtype: pl.DataType) -> pl.Series:
    """With null for what Polars refuses, such as text with half a surrogate pair."""
    with contextlib.suppress(*_CANNOT_BUILD):
        return pl.Series(values, dtype=dtype)
    if len(values) == 1:
        return pl.Series([None], dtype=dtype)
    half = len(values) // 2
    return pl.concat([_series(values[:half], dtype), _series(values[half:], dtype)])


def _lists(values: Sequence[list[Any] | None], dtype: pl.List | pl.Array, accept: Accept) -> pl.Series:
    items = to_column(list(chain.from_iterable(filter(None, values))), as_dtype(dtype.inner), accept)
    lengths = pl.Series([None if each is None else len(each) for each in values], dtype=pl.Int64)
    counts = lengths.fill_null(0)
    ends = counts.cum_sum()
    lists = pl.select(pl.lit(items.values.implode()).first().list.slice(pl.lit(ends - counts), pl.lit(counts)))
    fits = lengths.is_not_null() if isinstance(dtype, pl.List) else (lengths == dtype.size).fill_null(False)
    bad_rows = ends.search_sorted(pl.Series(misfit_rows(items), dtype=pl.Int64), side="right").to_list()
    return _only(lists.to_series(), fits, bad_rows).cast(dtype)


def _structs(values: Sequence[dict[str, Any] | None], dtype: pl.Struct, accept: Accept) -> pl.Series:
    dicts, names = [each or {} for each in values], {field.name for field in dtype.fields}
    bad_rows = [
        index
        for index, each in enumerate(dicts)
        if not names.issuperset(each) and any(each[name] is not None for name in each.keys() - names)
    ]
    fields = {}
    for field in dtype.fields:
        column = to_column([each.get(field.name) for each in dicts], as_dtype(field.dtype), accept)
        fields[field.name] = column.values
        bad_rows += misfit_rows(column)
    structs = pl.DataFrame(fields).to_struct() if fields else pl.Series([{}] * len(values), dtype=dtype)
    return _only(structs, pl.Series([each is not None for each in values]), bad_rows)


def _only(column: pl.Series, fits: pl.Series, bad_rows: list[int]) -> pl.Series:
    return only(column, fits.scatter(bad_rows, False) if bad_rows else fits)
