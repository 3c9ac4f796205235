"""JSON files into batches, with several blocks parsed at once."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple, cast

import polars as pl

from airflow_dataflow_provider.connectors.files.ahead import map_ahead
from airflow_dataflow_provider.connectors.files.json.blocks import divide, load, record_blocks
from airflow_dataflow_provider.connectors.files.json.parser import JsonParser, Parsed
from airflow_dataflow_provider.connectors.files.storage import Location
from airflow_dataflow_provider.engine import DataflowError, Rejected, RunContext

BLOCK_BYTES = 4 * 2**20

_SMALL_FILE = 0.125
"""Of a block."""
_WIDE = 100


class _Block(NamedTuple):
    file: Location
    data: bytes


def read_sample(files: Iterable[Location], encoding: str, context: RunContext) -> bytes:
    """The first records, up to about a block of them."""
    sample, size = [], 0
    for file in files:
        context.check()
        for block in _blocks(file, encoding, BLOCK_BYTES):
            sample.append(block)
            size += len(block)
            if size >= BLOCK_BYTES * 0.9:
                return b"".join(sample)
    return b"".join(sample)


def read_rows(
    files: Iterable[Location], encoding: str, parser: JsonParser, context: RunContext
) -> Iterator[pl.DataFrame | Rejected]:
    current, before = None, 0
    results = map_ahead(lambda unit: _parse_unit(unit, parser), _units(files, encoding, parser.width), context)
    for file, parsed in itertools.chain.from_iterable(results):
        if file is not current:
            current, before = file, 0
        yield parsed.rows
        if parsed.faults:
            record, column, message, raw = map(pl.Series, zip(*parsed.faults, strict=True))
            yield Rejected(message, column=column, file=str(file), record=record + before, raw=raw)
        before += parsed.records


def _blocks(file: Location, encoding: str, size: int) -> Iterator[bytes]:
    with file.open() as stream:
        is_utf8 = codecs.lookup(encoding).name.startswith("utf-8")
        try:
            yield from record_blocks(
                stream if is_utf8 else cast(IO[bytes], codecs.EncodedFile(stream, "utf-8", encoding)), file, size
            )
        except UnicodeError as error:
            raise DataflowError(f"{file} is not {encoding} text. Give its encoding=.") from error


def _units(files: Iterable[Location], encoding: str, width: int) -> Iterator[list[_Block]]:
    """The work for one thread: a block of a large file, or many small files whole."""
    small: list[_Block] = []
    filled = 0.0
    block_bytes = BLOCK_BYTES * (1 if width < _WIDE else 2)  # Each key of each block has a cost.
    for file in files:
        blocks = (piece for block in _blocks(file, encoding, block_bytes) for piece in _bounded(block, width))
        head, size = [], 0.0
        while size < _SMALL_FILE and (block := next(blocks, None)):
            head.append(block)
            size += max(len(block) / BLOCK_BYTES, load(block, width))
        is_small = size < _SMALL_FILE
        if is_small:
            small.append(_Block(file, b"".join(head)))
            filled += size
        if small and (not is_small or filled >= 1):
            yield small
            small, filled = [], 0
        if not is_small:
            yield from ([_Block(file, block)] for block in itertools.chain(head, blocks))
    if small:
        yield small


def _bounded(block: bytes, width: int) -> list[bytes]:
    return [block] if (size := load(block, width)) <= 1 else divide(block, int(len(block) / size))


def _parse_unit(unit: list[_Block], parser: JsonParser) -> list[tuple[Location, Parsed]]:
    if len(unit) == 1:
        return [(unit[0].file, parser.parse(unit[0].data))]
    rows = parser.parse_fast(b"".join(block.data for block in unit))
    if rows is not None:
        return [(unit[0].file, Parsed(rows, []))]
    half = len(unit) // 2
    return _parse_unit(unit[:half], parser) + _parse_unit(unit[half:], parser)
