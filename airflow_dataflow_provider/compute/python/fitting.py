"""Puts values in a column of a given type, and finds those that it cannot hold as they are."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.python.kinds import NUMBERS, SIMPLE_TYPES, kind_held_by, kind_of, plain
from airflow_dataflow_provider.compute.types import as_dtype, convert

Values = Sequence[Any] | pl.Series
Fitted = tuple[pl.Series, list[int]]
"""The column, and the places of the misfits, where it is null."""

_WRITTEN_AS_TEXT = (Decimal, date, datetime, time)
"""What JSON, XComs and templates can only carry as text."""
_CANNOT_BUILD = (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError)


def fit(values: Values, dtype: pl.DataType, *, declared: bool) -> Fitted:
    """A `declared` type also reads dates, times and decimals from text."""
    if isinstance(values, pl.Series):
        return _fit_series(values, dtype, declared)
    return fit_plain(*plain(values), dtype, declared=declared)


def fit_plain(values: Sequence[Any], kinds: set[type], dtype: pl.DataType, *, declared: bool) -> Fitted:
    """For values and kinds that come from `plain`."""
    wanted = kind_held_by(dtype)
    column = None
    for kind in kinds:
        if _accepts(wanted, kind, declared):
            alike = values if len(kinds) == 1 else [each if kind_of(type(each)) is kind else None for each in values]
            part = _fit_kind(alike, kind, dtype, declared)
            column = part if column is None else column.zip_with(column.is_not_null(), part)
    if column is None:
        column = pl.Series(dtype=dtype).clear(len(values))
    nulls = column.is_null().arg_true().to_list() if kinds and column.has_nulls() else []
    return column, [place for place in nulls if values[place] is not None]


def _fit_series(values: pl.Series, dtype: pl.DataType, declared: bool) -> Fitted:
    if values.dtype == dtype:
        return values, []
    if values.dtype.is_nested() or not _accepts(kind_held_by(dtype), kind_held_by(values.dtype), declared):
        return fit(values.to_list(), dtype, declared=declared)
    column, misfits = convert(values.alias(""), dtype)
    return column, [] if misfits is None else misfits.arg_true().to_list()


def _accepts(wanted: type, kind: type, declared: bool) -> bool:
    if kind is str and declared and wanted in _WRITTEN_AS_TEXT:
        return True
    return (kind is wanted and kind is not object) or (kind in NUMBERS and wanted in NUMBERS)


def _fit_kind(values: Sequence[Any], kind: type, dtype: Any, declared: bool) -> pl.Series:
    """For values of one kind. A misfit comes back as null."""
    if kind is list:
        return _lists(values, dtype, declared)
    if kind is dict:
        return _structs(values, dtype, declared)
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


def _lists(values: Sequence[list[Any] | None], dtype: pl.List | pl.Array, declared: bool) -> pl.Series:
    items, misfits = fit(list(chain.from_iterable(filter(None, values))), as_dtype(dtype.inner), declared=declared)
    lengths = pl.Series([None if each is None else len(each) for each in values], dtype=pl.Int64)
    counts = lengths.fill_null(0)
    ends = counts.cum_sum()
    lists = pl.select(pl.lit(items.implode()).first().list.slice(pl.lit(ends - counts), pl.lit(counts))).to_series()
    fits = lengths.is_not_null() if isinstance(dtype, pl.List) else (lengths == dtype.size).fill_null(False)
    spoilt = ends.search_sorted(pl.Series(misfits, dtype=pl.Int64), side="right").to_list()
    return _only(lists, fits, spoilt).cast(dtype)


def _structs(values: Sequence[dict[str, Any] | None], dtype: pl.Struct, declared: bool) -> pl.Series:
    dicts, names = [each or {} for each in values], {field.name for field in dtype.fields}
    spoilt = [
        place
        for place, each in enumerate(dicts)
        if not names.issuperset(each) and any(each[name] is not None for name in each.keys() - names)
    ]
    fields = {}
    for field in dtype.fields:
        column, misfits = fit([each.get(field.name) for each in dicts], as_dtype(field.dtype), declared=declared)
        fields[field.name] = column
        spoilt += misfits
    structs = pl.DataFrame(fields).to_struct() if fields else pl.Series([{}] * len(values), dtype=dtype)
    return _only(structs, pl.Series([each is not None for each in values]), spoilt)


def _only(column: pl.Series, fits: pl.Series, spoilt: list[int]) -> pl.Series:
    fits = fits.scatter(spoilt, False) if spoilt else fits
    return column if fits.all() else column.zip_with(fits, column.clear(1))
