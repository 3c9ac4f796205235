"""Blocks of JSON lines into typed rows: by Arrow where that provably loses nothing, and else record by record."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.compute.types import Conversion, convert_columns
from airflow_dataflow_provider.compute.types.nesting import leaves
from airflow_dataflow_provider.connectors.files.json.blocks import divide, records
from airflow_dataflow_provider.connectors.files.json.fast import FastParser
from airflow_dataflow_provider.connectors.files.json.floats import are_floats, are_in_range, are_short
from airflow_dataflow_provider.connectors.files.json.records import (
    BadRecord,
    Number,
    decode,
    text_maker,
    text_type,
    unknown_key,
)
from airflow_dataflow_provider.connectors.files.json.shape import Shape


class Fault(NamedTuple):
    record: int
    """Counted from 1 in the block."""
    column: str | None
    message: str
    raw: str


class Parsed(NamedTuple):
    rows: pl.DataFrame
    faults: list[Fault]

    @property
    def records(self) -> int:
        return self.rows.height + len(self.faults)


class JsonParser:
    """Gives a column for each key in `conversions`. Another key rejects its record, unless `others_ignored`."""

    def __init__(self, shape: Shape, conversions: Mapping[str, Conversion], *, others_ignored: bool) -> None:
        self._conversions = conversions
        self._others_ignored = others_ignored
        self._seen = shape.fields.keys()
        self._late = {key.strip().casefold(): key for key in conversions if key not in self._seen}
        self._text_schema = pl.Schema({key: text_type(each.dtype) for key, each in conversions.items()})
        targets = {key: each.dtype for key, each in conversions.items()}
        targets |= {key: field.dtype() for key, field in shape.fields.items() if key not in targets}
        fast_schema = pl.Schema({key: _fast_type(dtype, shape.fields.get(key)) for key, dtype in targets.items()})
        self._fast_conversions = {
            key: each for key, each in conversions.items() if each.dtype != fast_schema[key] or each.options.null_values
        }
        self._fast = FastParser(fast_schema, _float_test(conversions.values()))
        self.width = self._fast.width
        self._makers = {
            key: text_maker(each.dtype, decimal_comma=bool(each.options.decimal_comma))
            for key, each in conversions.items()
        }

    def parse(self, block: bytes) -> Parsed:
        rows = self.parse_fast(block)
        if rows is not None:
            return Parsed(rows, [])
        parts = divide(block)
        if len(parts) <= 1:
            return self._parse_slowly(block)
        frames, faults, before = [], [], 0
        for parsed in map(self.parse, parts):
            frames.append(parsed.rows)
            faults += [fault._replace(record=before + fault.record) for fault in parsed.faults]
            before += parsed.records
        return Parsed(pl.concat(frames), faults)

    def parse_fast(self, block: bytes) -> pl.DataFrame | None:
        """The rows, if Arrow reads them all exactly."""
        rows = self._fast.parse(block)
        if rows is None:
            return None
        if rows.width > len(self._conversions):
            rows = rows[:, : len(self._conversions)]
        if not self._fast_conversions:
            return rows
        rows, rejected = convert_columns(rows, self._fast_conversions)
        return rows if rejected is None else None

    def _parse_slowly(self, block: bytes) -> Parsed:
        """Rewrite each record with text for every value, which Polars cannot change, and convert that."""
        lines = records(block)
        rewritten, places, faults = [], [], []
        for place, line in enumerate(lines):
            try:
                rewritten.append(json.dumps(self._as_text(decode(line))))
                places.append(place)
            except BadRecord as error:
                faults.append((place, error.column, str(error)))
        if rewritten and self._text_schema:
            text = pl.read_ndjson("\n".join(rewritten).encode(), schema=self._text_schema)
        else:
            text = pl.DataFrame(schema=self._text_schema, height=len(rewritten))
        rows, bad = convert_columns(text, self._conversions)
        if bad is not None:
            faults += zip(pl.Series(places).gather(bad.positions), bad.column, bad.message, strict=True)
        faults.sort(key=lambda fault: fault[0])
        return Parsed(rows, [Fault(at + 1, key, why, lines[at].decode(errors="replace")) for at, key, why in faults])

    def _as_text(self, record: dict[str, Any]) -> dict[str, Any]:
        texts = {}
        for name, value in record.items():
            if value is None:
                continue
            key = name if name in self._seen else self._late.get(name.strip().casefold(), name)
            try:
                if key in self._makers and key not in texts:
                    texts[key] = self._makers[key](value)
                elif key in texts or not self._others_ignored:
                    raise unknown_key(name)
            except BadRecord as error:
                error.column = name
                raise
        return texts


def _fast_type(dtype: Any, seen: Shape | None) -> pl.DataType:
    """The type in which Arrow is to parse values on their way to `dtype`: that of their kind in the file."""
    if isinstance(dtype, pl.Struct):
        fields = seen.fields if seen else {}
        return pl.Struct({field.name: _fast_type(field.dtype, fields.get(field.name)) for field in dtype.fields})
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_fast_type(dtype.inner, seen and seen.item))
    kinds = seen.kinds if seen else set()
    if dtype.is_numeric() and kinds <= {Number}:
        return pl.Int64() if dtype.is_integer() else pl.Float64()
    return pl.Boolean() if dtype == pl.Boolean and kinds <= {bool} else pl.String()


def _float_test(conversions: Iterable[Conversion]) -> Callable[[pl.Series], bool]:
    """The strictest that any column needs, since the bytes do not tell whose a number is."""
    types = [(leaf, each.inferred) for each in conversions for leaf in leaves(each.dtype)]
    if any(leaf.is_decimal() for leaf, _ in types):
        return are_short
    return are_floats if any(leaf.is_float() and inferred for leaf, inferred in types) else are_in_range
