"""Parses a block of JSON lines with Polars, and proves from its bytes that nothing was lost.

Polars drops unknown and repeated keys, rounds long numbers, and rewrites what is not text in a text column.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from airflow_dataflow_provider.formats.json_blocks import without_escapes
from airflow_dataflow_provider.formats.json_records import FLOAT_CEILING

_QUOTE, _SPACE, _DOT, _ZERO = b'" .0'
_LONG_RUN = 16
_TINY_EXPONENT = re.compile(rb"\d[eE]-\d{3,}[\s,\]}]")
_HALF_CHARACTER = re.compile(rb"\\u[dD][89abAB]..(?!\\u[dD][c-fC-F])")


def parse_if_exact(block: bytes, schema: pl.Schema, float_digits: int) -> pl.DataFrame | None:
    """The block's records; or None if any may not fit `schema`, or has a fraction of more than `float_digits`."""
    if not re.match(rb"\s*{", block):  # Polars would take some other beginnings for compressed data.
        return None
    try:
        frame = pl.read_ndjson(block, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    found: Counter[str] = Counter()
    _tally(frame, found, keyed=True)
    text = without_escapes(block)
    keys, null_keys = _count_keys(text)
    exact = (
        keys - null_keys == found["keys"]
        and np.count_nonzero(text == _QUOTE) == 2 * (keys + found["strings"])
        and not found["huge floats"]
        and not (found["floats"] and _has_long_fraction(text, float_digits))
        and not (found["tiny floats"] and _may_underflow(text))
        and not (b"\\" in block and _HALF_CHARACTER.search(block))
    )
    return frame if exact else None


def _tally(columns: Iterable[pl.Series], found: Counter[str], *, keyed: bool) -> None:
    for column in columns:
        count = len(column) - column.null_count()
        if not count:
            continue
        dtype = type(column.dtype)
        if keyed:
            found["keys"] += count
        if dtype is pl.String:
            found["strings"] += count
        elif dtype is pl.Float64:
            found["floats"] += count
            sizes = np.abs(column.drop_nulls().to_numpy())
            found["huge floats"] += sizes.max() >= FLOAT_CEILING
            found["tiny floats"] += sizes.min() < 1e-300
        elif dtype is pl.Struct:
            _tally(column.alias("").struct.unnest(), found, keyed=True)
        elif dtype is pl.List:
            _tally([column.alias("").explode(empty_as_null=False, keep_nulls=False)], found, keyed=False)


def _count_keys(text: Any) -> tuple[int, int]:
    """At least as many as there are keys, and how many of them are followed by null."""
    colons = np.flatnonzero(text == ord(":"))
    before = text[colons - 1]
    is_key = before == _QUOTE
    if (spaced := before <= _SPACE).any():
        earlier = text[colons - 2]
        is_key |= spaced & ((earlier == _QUOTE) | (earlier <= _SPACE))
    after = text[colons + 1]
    if (spaced := after == _SPACE).any():
        after = np.where(spaced, text[colons + 2], after)
    return np.count_nonzero(is_key), np.count_nonzero(is_key & (after == ord("n")))


def _may_underflow(text: Any) -> bool:
    """Whether a number ends in an exponent from e-100 down."""
    minus = np.flatnonzero(text[:-4] == ord("-"))
    minus = minus[text[minus - 1] | 0x20 == ord("e")]
    return any(_TINY_EXPONENT.match(text[at - 2 : at + 24].tobytes()) for at in minus[text[minus + 3] - _ZERO < 10])


def _has_long_fraction(text: Any, most: int) -> bool:
    """Whether a number with a point or an exponent has more than `most` significant digits."""
    run = text - _DOT < 12  # The point, the slash and the digits.
    for length in (1, 2, 4, 8):
        run = run[:-length] & run[length:]
    if not run.any():
        return False
    edges = np.flatnonzero(run[1:] != run[:-1]) + 1
    first, last = edges[::2], edges[1::2] + _LONG_RUN - 2
    dots = np.append(np.flatnonzero(text == _DOT), len(text))
    dot = dots[np.searchsorted(dots, first)]
    is_number = np.isin(text[first - 1], list(b":,[- \t\r")) & ((dot <= last) | (text[last + 1] | 0x20 == ord("e")))
    suspect = is_number & (last - first >= most)
    first, last, dot = first[suspect], last[suspect], dot[suspect]
    if len(first) and (last - first).max() > 64:
        return True
    for end, step in ((first, 1), (last, -1)):
        while (padding := (text[end] <= _ZERO) & (first < last)).any():
            end += step * padding
    return bool((last - first + 1 - ((first < dot) & (dot < last)) > most).any())
