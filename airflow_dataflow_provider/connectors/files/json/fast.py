"""Parses a block of JSON lines with Arrow, which refuses unknown keys, repeated keys and values of another kind.

It rounds long numbers and pays no heed to lines, so those two are checked here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.json

from airflow_dataflow_provider.compute.types.nesting import leaves
from airflow_dataflow_provider.connectors.files import bitmaps as bits
from airflow_dataflow_provider.connectors.files.json.blocks import records
from airflow_dataflow_provider.connectors.files.json.floats import are_exact

_CACHED_BYTES = 2**20
_BYTES_PER_KEY = 2**15  # Arrow sets each key up anew for each piece that it parses.
_ARROW_TYPES = {
    pl.Null: pa.null(),
    pl.Boolean: pa.bool_(),
    pl.Int64: pa.int64(),
    pl.Float64: pa.float64(),
    pl.String: pa.string(),
}


class FastParser:
    """`floats_fit` judges the texts of a block's long numbers."""

    def __init__(self, schema: pl.Schema, floats_fit: Callable[[pl.Series], bool]) -> None:
        self.width = key_count(pl.Struct(schema))
        fields = pa.schema(_arrow_type(pl.Struct(schema)).fields)
        piece_bytes = max(_CACHED_BYTES, self.width * _BYTES_PER_KEY)
        self._reading = pyarrow.json.ReadOptions(use_threads=False, block_size=min(piece_bytes, 2**30))
        self._parsing = pyarrow.json.ParseOptions(explicit_schema=fields, unexpected_field_behavior="error")
        self._floats_fit = floats_fit
        self._has_floats = pl.Float64 in leaves(pl.Struct(schema))
        self._has_cut_names = "\\x00" in repr(schema)  # On its way to Polars, a name ends at its first NUL.

    def parse(self, block: bytes) -> pl.DataFrame | None:
        """The block's records, or None if any may not fit the schema."""
        if self._has_cut_names:
            return None
        try:
            table = pyarrow.json.read_json(pa.BufferReader(block), self._reading, self._parsing)
        except pa.ArrowInvalid:
            return None
        if table.num_rows != _braced_lines(block):
            return None
        frame = pl.Series(table.combine_chunks()).struct.unnest()
        return frame if not self._has_floats or are_exact(frame, block, self._floats_fit) else None


def key_count(dtype: Any) -> int:
    if isinstance(dtype, pl.Struct):
        return sum(1 + key_count(field.dtype) for field in dtype.fields)
    return key_count(dtype.inner) if isinstance(dtype, pl.List) else 0


def _arrow_type(dtype: Any) -> pa.DataType:
    if isinstance(dtype, pl.Struct):
        return pa.struct({field.name: _arrow_type(field.dtype) for field in dtype.fields})
    return pa.list_(_arrow_type(dtype.inner)) if isinstance(dtype, pl.List) else _ARROW_TYPES[type(dtype)]


def _braced_lines(block: bytes) -> int:
    """How many lines are not blank; 0 unless each starts with { and ends with }, so that no record is on two."""
    text = np.frombuffer(block, np.uint8)[: -1 if block.endswith(b"\n") else None]
    breaks = bits.positions(bits.find(text, "\n"))
    firsts, lasts = np.append(0, breaks + 1), np.append(breaks, len(text)) - 1
    if (firsts < lasts).all():
        lasts -= text[lasts] == ord("\r")
        if (text[firsts] == ord("{")).all() and (text[lasts] == ord("}")).all():
            return len(firsts)
    lines = records(block)
    return len(lines) if all(line[0] == ord("{") and line[-1] == ord("}") for line in lines) else 0
