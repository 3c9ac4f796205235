"""Finds the rows whose values an earlier row has."""

from __future__ import annotations

import polars as pl

_FEW_COLUMNS = 2
_FEW_VALUES = 20_000
_STREAMING_ROWS = 500_000
"""From here on, the streaming engine's smaller tables and several threads repay its slower start."""


def first_of_its_values(keys: pl.DataFrame) -> pl.Series:
    """Whether each row is the first with its values."""
    if keys.width <= _FEW_COLUMNS or keys.width * keys.height < _FEW_VALUES:
        return _is_first_by_value(keys)
    # Comparing many columns is slow, and needless for a row whose hash no other has.
    hashes, is_first = keys.hash_rows(), pl.Series([True]).new_from_index(0, keys.height)
    ordered = hashes.to_numpy(writable=True)
    ordered.sort()  # NumPy does this in a fraction of the time that a hash table takes.
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return is_first
    if len(repeated) > keys.height // 2:
        return _is_first_by_value(keys)
    suspects = hashes.is_in(pl.Series(repeated).implode())
    return is_first.scatter(suspects.arg_true(), _is_first_by_value(keys.filter(suspects)))


def _is_first_by_value(keys: pl.DataFrame) -> pl.Series:
    is_plain = keys.width == 1 and not keys.dtypes[0].is_nested()
    values = keys.to_series() if is_plain else keys.to_struct()
    if len(values) < _STREAMING_ROWS:
        return values.is_first_distinct()
    return values.to_frame("key").lazy().select(pl.first().is_first_distinct()).collect(engine="streaming").to_series()
