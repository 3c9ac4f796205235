"""Parses a block of JSON lines with Polars, and proves from its bytes that nothing was lost.

Polars drops unknown and repeated keys, rounds long numbers, and rewrites what is not text in a text column.
So the keys and strings in the bytes must be as many as in the frame, and no fraction may be too long.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from airflow_dataflow_provider.formats import bitmaps as bits
from airflow_dataflow_provider.formats.bitmaps import Bits
from airflow_dataflow_provider.formats.json_blocks import without_escapes
from airflow_dataflow_provider.formats.json_records import FLOAT_CEILING, SURE_DIGITS

_HALF_CHARACTER = re.compile(rb"\\u[dD][89abAB]..(?!\\u[dD][c-fC-F])")


def parse_if_exact(block: bytes, schema: pl.Schema, float_digits: int) -> pl.DataFrame | None:
    """The block's records; or None if any may not fit `schema`, or has a fraction of more than `float_digits`."""
    if not re.match(rb"\s*{", block):  # Polars would take some other beginnings for compressed data.
        return None
    try:
        frame = pl.read_ndjson(block, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    found = _Tally()
    found.add_fields(frame, schema.values())
    text = without_escapes(block)
    quotes = bits.find(text, '"')
    outside = ~bits.between(quotes)
    colons = bits.find(text, ":") & outside
    keys = bits.count(colons)
    exact = (
        bits.count(quotes) == 2 * (keys + found.strings)
        and (keys == found.keys or keys - _count_nulls(text, colons) == found.keys)
        and (not found.floats or _floats_fit(text, outside, found.floats, float_digits))
        and not (b"\\" in block and _HALF_CHARACTER.search(block))
    )
    return frame if exact else None


@dataclass
class _Tally:
    """What a frame holds at any depth, nulls aside."""

    keys: int = 0
    strings: int = 0
    floats: list[pl.Series] = field(default_factory=list)

    def add_fields(self, frame: pl.DataFrame, dtypes: Iterable[Any]) -> None:
        for values, dtype in zip(frame, dtypes, strict=True):
            count = self._add(values, type(dtype))
            self.keys += count

    def _add(self, values: pl.Series, kind: type) -> int:
        count = len(values) - values.null_count()
        if kind is pl.String:
            self.strings += count
        elif count and kind is pl.Float64:
            self.floats.append(values)
        elif count and kind is pl.Struct:
            fields = values.alias("").struct.unnest()
            self.add_fields(fields, fields.dtypes)
        elif count and kind is pl.List:
            items = values.alias("").explode(empty_as_null=False, keep_nulls=False)
            self._add(items, type(items.dtype))
        return count


def _count_nulls(text: Any, colons: Bits) -> int:
    nulls = bits.find(text, "n")
    after_space = bits.find(text, " ") & bits.ahead(nulls, 1)
    return bits.count(colons & bits.ahead(nulls | after_space, 1))


def _floats_fit(text: Any, outside: Bits, floats: list[pl.Series], most: int) -> bool:
    numbers = bits.find(text, ".", "9") & outside
    before_letter = numbers & bits.ahead(bits.find(text, "E", "e"), 1)
    if before_letter.any() and (_before_exponent(text, numbers) & bits.ahead(bits.runs(numbers, 3), 3)).any():
        return False  # Polars reads 1e-400 as 0.
    if not bits.runs(numbers, SURE_DIGITS + 1).any():
        return True
    if any(max(each.max(), -each.min()) >= FLOAT_CEILING for each in floats):  # type: ignore[operator,type-var]
        return False
    points = bits.find(text, ".") & outside
    nonzero = bits.find(text, "1", "9") & outside

    def has_long_number(within: Bits) -> bool:
        return bool((nonzero & (bits.runs(within, most + 2) | bits.runs(within & ~points, most + 1))).any())

    if not has_long_number(numbers):
        return True
    # Look again, without integers and trailing zeros.
    marks = points | _before_exponent(text, numbers)
    fractions = bits.spread(marks, numbers, 1) | bits.spread(marks, numbers, -1)
    return not (bits.runs(numbers, bits.REACH).any() or has_long_number(fractions & bits.spread(nonzero, numbers, 1)))


def _before_exponent(text: Any, numbers: Bits) -> Bits:
    return numbers & bits.ahead(bits.find(text, "e") | bits.find(text, "E"), 1)
