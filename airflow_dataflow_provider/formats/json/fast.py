"""Parses a block of JSON lines with Polars, and proves from its bytes that nothing was lost.

Polars drops unknown and repeated keys, rounds long numbers, and rewrites what is not text in a text column.
So the keys and strings in the bytes must be as many as in the frame, and each long number must read as it was written.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from airflow_dataflow_provider.conversion.digits import FLOAT_DIGITS, WHOLE_FLOATS
from airflow_dataflow_provider.formats import bitmaps as bits
from airflow_dataflow_provider.formats.bitmaps import Bits
from airflow_dataflow_provider.formats.json.blocks import without_escapes
from airflow_dataflow_provider.formats.json.records import is_float

_HALF_CHARACTER = re.compile(rb"\\u[dD][89abAB]..(?!\\u[dD][c-fC-F])")


def parse_if_exact(block: bytes, schema: pl.Schema, floats_fit: Callable[[pl.Series], bool]) -> pl.DataFrame | None:
    """The block's records, or None if any may not fit `schema`. `floats_fit` judges the texts of its long numbers."""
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
        and (not found.floats or floats_fit(_long_numbers(block, text, outside, found.floats)))
        and not (b"\\" in block and _HALF_CHARACTER.search(block))
    )
    return frame if exact else None


def are_floats(numbers: pl.Series) -> bool:
    """Whether a float keeps every digit of each."""
    return all(map(is_float, numbers.filter(numbers.cast(pl.Float64).cast(pl.String) != numbers)))


def are_short(numbers: pl.Series) -> bool:
    """Whether each comes back from a float as the same decimal, so has only zeros past the digits that are sure."""
    digits = numbers.str.strip_chars("-0.")
    return bool((digits.str.len_bytes() <= FLOAT_DIGITS).all()) and not digits.str.contains("[eE]").any()


def are_in_range(numbers: pl.Series) -> bool:
    """Whether each has a nearest float that a declared float column takes for it."""
    return are_floats(numbers.filter(~numbers.cast(pl.Float64).abs().is_between(1e-299, WHOLE_FLOATS, "none")))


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


def _long_numbers(block: bytes, text: Any, outside: Bits, floats: list[pl.Series]) -> pl.Series:
    """The text of each number that may be among `floats`, and whose length or exponent leaves a doubt."""
    digits = bits.find(text, ".", "9") & outside
    letters = bits.ahead(digits, -1) & bits.find(text, "E", "e")
    if letters.any():
        letters &= ~bits.find(text, "]")
    exponents = bits.ahead(letters, -1) & ~digits | letters
    has_far_exponent = (exponents & bits.ahead(bits.runs(digits, 3), 1)).any()  # Polars reads 1e-400 as 0.
    if not has_far_exponent and not bits.runs(digits, FLOAT_DIGITS + 1).any():
        return pl.Series(dtype=pl.String)
    shortest = len("1e400") if has_far_exponent else FLOAT_DIGITS + 1
    starts, lengths = bits.spans(bits.runs(digits | exponents | bits.find(text, "-") & outside, shortest))
    pieces = pl.lit(pl.Series([block])).bin.slice(pl.lit(pl.Series(starts)), pl.lit(pl.Series(lengths + shortest - 1)))
    numbers = pl.select(pieces.cast(pl.String)).to_series()
    if any((each.alias("").abs() >= WHOLE_FLOATS).any() for each in floats):
        return numbers
    return numbers.filter(numbers.cast(pl.Int64, strict=False).is_null())  # Those are exact in any column.
