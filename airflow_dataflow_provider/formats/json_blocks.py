"""Cuts JSON lines, an array, or objects laid over many lines, into blocks with one record a line."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from airflow_dataflow_provider.engine import DataflowError, format_bytes

BLOCK_BYTES = 4 * 2**20
MAX_RECORD_BYTES = 64 * 2**20

_SMALLEST_PIECE_BYTES = 64 * 2**10
_PROBE = json.JSONDecoder(parse_int=str)
_FIRST_LINE = re.compile(rb"\s*([^\n]*)")


def record_blocks(stream: IO[bytes], file: object) -> Iterator[bytes]:
    """The records of a UTF-8 stream. Their syntax is not checked, beyond that the stream ends between two."""
    chunk = stream.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
    if b"\0" in chunk[:4]:
        raise DataflowError(f'{file} is not UTF-8 text. Give its encoding=, such as "utf-16".')
    while chunk.isspace():
        chunk = stream.read(BLOCK_BYTES)
    cutter = _cutter_for(chunk)
    while chunk:
        if block := cutter.cut(chunk):
            yield block
        if len(cutter.rest) > MAX_RECORD_BYTES:
            raise DataflowError(
                f"{file} has a record of more than {format_bytes(MAX_RECORD_BYTES)}, or a quote or bracket that is "
                "never closed. Write each row as an object of its own, in an array or on a line."
            )
        chunk = stream.read(BLOCK_BYTES)
    if cutter.unclosed:
        raise DataflowError(f"{file} is truncated, or has a quote or bracket that is never closed. Get the file again.")
    if cutter.rest.strip():
        yield cutter.rest


def divide(block: bytes) -> list[bytes]:
    """The block in up to eight runs of whole lines, or in one if it is small."""
    size = max(len(block) // 8, _SMALLEST_PIECE_BYTES)
    pieces, start = [], 0
    while start < len(block):
        end = block.find(b"\n", start + size) + 1 or len(block)
        pieces.append(block[start:end])
        start = end
    return pieces


def records(block: bytes) -> list[bytes]:
    return [record for line in block.split(b"\n") if (record := line.strip())]


def without_escapes(data: bytes) -> Any:
    """The bytes as an array, with each escaped quote blanked: those that remain begin and end strings."""
    text = np.frombuffer(data, np.uint8)
    if b"\\" not in data:
        return text
    slashes = np.flatnonzero(text[:-1] == ord("\\"))
    order = np.arange(len(slashes))
    run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-2) > 1, order, 0))
    escaped = slashes[(order - run_starts) % 2 == 0] + 1
    text = text.copy()
    text[escaped[text[escaped] == ord('"')]] = ord("_")
    return text


class _Lines:
    def __init__(self) -> None:
        self.rest = b""
        self.unclosed = False

    def cut(self, chunk: bytes) -> bytes:
        end = chunk.rfind(b"\n") + 1
        if not end:
            self.rest += chunk
            return b""
        block, self.rest = b"".join((self.rest, memoryview(chunk)[:end])), chunk[end:]
        return block


class _Nested(_Lines):
    """Follows brackets outside strings. Records stand at depth 1 in an array, and else at depth 0."""

    def __init__(self, record_depth: int) -> None:
        super().__init__()
        self._record_depth = record_depth
        self._depth = 0

    def cut(self, chunk: bytes) -> bytes:
        # A carriage return is, like a line feed, white space between values and a fault within a string.
        data = self.rest + chunk.replace(b"\n", b"\r")
        text = without_escapes(data)
        folded = text | 0x20  # [ and ] become { and }.
        places = np.flatnonzero((folded == ord("{")) | (folded == ord("}")) | (text == ord(",")) | (text == ord('"')))
        quotes = text[places] == ord('"')
        places = places[~(np.logical_xor.accumulate(quotes) | quotes)]
        opens, closes = folded[places] == ord("{"), folded[places] == ord("}")
        depths = self._depth + np.cumsum(opens.view(np.int8) - closes.view(np.int8))
        outer = depths - opens  # The depth at which each mark itself stands.
        between = (outer <= self._record_depth) & (text[places] == ord(","))
        if self._record_depth:
            between |= (outer == 0) & (text[places] | 0x06 == 0x5F)  # The array's own [ and ].
        ends = between | (closes & (outer <= self._record_depth))
        if not ends.any():
            self.rest, self.unclosed = data, self.unclosed or bool(opens.any())
            return b""
        last = np.flatnonzero(ends)[-1]
        block = np.frombuffer(data, np.uint8)[: places[last] + 1].copy()
        block[places[between]] = ord("\n")
        self.rest, self._depth = data[places[last] + 1 :], int(depths[last])
        self.unclosed = self._depth > 0 or bool(opens[last + 1 :].any())
        return bytes(np.insert(block, places[ends & ~between] + 1, ord("\n")).tobytes())


def _cutter_for(head: bytes) -> _Lines:
    line = _FIRST_LINE.match(head)[1].rstrip()  # type: ignore[index]
    if line.startswith(b"["):
        return _Nested(record_depth=1)
    return _Lines() if _stands_alone(line, head) else _Nested(record_depth=0)


def _stands_alone(line: bytes, head: bytes) -> bool:
    """Whether the first line is one record, good or bad, rather than part of one or several."""
    try:
        text = head.decode(errors="replace").strip()
        _, end = _PROBE.raw_decode(text)
    except (ValueError, RecursionError):
        return not line.endswith((b"{", b"[")) and b"\n" in head
    return end == len(line.decode(errors="replace"))
