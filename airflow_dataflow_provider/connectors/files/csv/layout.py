"""Finds a file's delimiter and header from its first lines."""

from __future__ import annotations

import codecs
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from airflow_dataflow_provider.compute.types import column_names, find_header
from airflow_dataflow_provider.connectors.files.csv.dialect import MAX_COLUMNS, Dialect, Record, checked_dialect
from airflow_dataflow_provider.engine import DataflowError

HEAD_BYTES = 2**20
"""The titles and the header must end within these."""

_DELIMITERS = ",;\t|"
_HEAD_RECORDS = 50
_HEAD_CELLS = 5_000
_NUMBER = re.compile(r" *-?[0-9][^A-Za-z]*")
_YEAR = re.compile(r"\b(?:19|20)[0-9]{2}\b")


@dataclass(frozen=True)
class LayoutOptions:
    delimiter: str | None
    quote: str | None
    encoding: str
    header: bool | Sequence[str]
    skip_rows: int | None
    declared: Sequence[str]
    """The names in `schema=`. They name the columns of a file with no header, if there is one for each."""


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: tuple[str, ...]
    preamble: bytes = field(compare=False)
    """All that comes before the first record."""
    titles: int = field(default=0, compare=False)
    unnamed: int = 0
    """How many columns at the end have no name, as when a delimiter ends each line."""


class _Reading(NamedTuple):
    dialect: Dialect
    records: list[Record]
    header: int

    @property
    def width(self) -> int:
        return len(self.records[self.header].cells)

    @property
    def merit(self) -> tuple[bool, int, int]:
        """The right delimiter splits the header, and more records as wide as it than any other does."""
        table = self.records[self.header :]
        agreeing = sum(len(record.cells) == self.width and record.well_quoted for record in table)
        return self.width > 1 and table[0].well_quoted, agreeing, self.width


def find_layout(head: bytes, is_whole: bool, options: LayoutOptions, file: object) -> Layout | None:
    """The layout of the file that starts with `head`, in UTF-8. None if it holds nothing."""
    text = codecs.getincrementaldecoder("utf-8")().decode(head, final=is_whole)
    if "\0" in text[:2] + text.partition("\n")[0]:
        raise UnicodeError("it holds NUL bytes, as UTF-16 and binary files do")
    ended = text + "\n" if is_whole else text.removesuffix("\r")
    dialects = [checked_dialect(each, options.quote) for each in _delimiters(text, options)]
    readings = [reading for dialect in dialects if (reading := _read(ended, dialect, options))]
    if not readings:
        if is_whole and not text.strip(f"{_DELIMITERS}{options.delimiter or ''} \r\n"):
            return None
        raise DataflowError(
            f"the first record of {file} has a quote that is never closed, or is longer than the limit of 1 MiB. "
            "Close the quote, or pass the line with skip_rows=."
        )
    best, *others = sorted(readings, key=lambda reading: reading.merit, reverse=True)
    _refuse_doubt(best, others, options, file)
    first = best.records[best.header]
    if options.header is not True:
        numbered = column_names([None] * best.width)
        by_schema = len(options.declared) == best.width and not set(options.declared) <= set(numbered)
        names = column_names(options.header or (options.declared if by_schema else numbered))
        return Layout(best.dialect, tuple(names), b"")
    titles = sum(any(record.cells) for record in best.records[: best.header])
    dialect = replace(best.dialect, spaced=_is_spaced(best, text))
    named, width = _filled_width(first), _table_width(best)
    names = column_names(first.cells[:named] + [None] * (width - named))
    return Layout(dialect, tuple(names), text[: first.end].encode(), titles, width - named)


def _filled_width(record: Record) -> int:
    return max((place for place, cell in enumerate(record.cells, 1) if (cell or "").strip()), default=0)


def _table_width(reading: _Reading) -> int:
    """That of the header, unless a delimiter ends only the header, or every record but the header."""
    named = _filled_width(reading.records[reading.header])
    below = [record for record in reading.records[reading.header + 1 :] if any(record.cells)]
    widths = {len(record.cells) for record in below}
    if len(below) < 2 or len(widths) > 1 or reading.width in widths:
        return reading.width
    return min(widths) if max(map(_filled_width, below)) <= named <= min(widths) else reading.width


def _is_spaced(reading: _Reading, text: str) -> bool:
    """Whether the header and the record below it both have a space after each delimiter."""
    dialect, records = reading.dialect, reading.records
    start = records[reading.header - 1].end if reading.header else 0
    lines = text[start : records[reading.header : reading.header + 2][-1].end]
    bare = re.sub(dialect.quoted_pattern, '"', lines) if dialect.quote else lines
    followers = re.findall(f"{re.escape(dialect.delimiter)}(?=(.?))", bare)
    return dialect.delimiter != " " and set(followers) - {'"'} == {" "} and " " in followers[: reading.width - 1]


def _delimiters(text: str, options: LayoutOptions) -> list[str]:
    if options.delimiter is not None:
        return [options.delimiter]
    if declared := re.match(r"sep=(\W)[\r\n]", text):  # Excel's way of saying so.
        return [declared[1]]
    return [each for each in _DELIMITERS if each == "," or each in text]


def _read(text: str, dialect: Dialect, options: LayoutOptions) -> _Reading | None:
    records: list[Record] = []
    cells = 0
    for record in itertools.islice(dialect.records(text), HEAD_BYTES):
        cells += len(record.cells) if any(record.cells) else 0
        if cells or not records:
            records.append(record)
        if len(records) == _HEAD_RECORDS or (cells > _HEAD_CELLS and len(records) > 10):
            break
    if options.header is True and options.skip_rows is None:
        header = find_header([record.cells for record in records])
    else:
        header = next((index for index, record in enumerate(records) if any(record.cells)), None)
    return None if header is None else _Reading(dialect, records, header)


def _refuse_doubt(best: _Reading, others: list[_Reading], options: LayoutOptions, file: object) -> None:
    if best.width > MAX_COLUMNS:
        raise DataflowError(f"{file} has more columns than the limit of {MAX_COLUMNS:,}. Check its delimiter=.")
    if others and best.width > 1 and others[0].merit == best.merit:
        both = f"{best.dialect.delimiter!r} and by {others[0].dialect.delimiter!r}"
        raise DataflowError(f"{file} splits as well by {both}. Say which with delimiter=.")
    if options.header is True and not best.records[best.header].well_quoted:
        raise DataflowError(f"the header of {file} has text after a closing quote. Check delimiter= and quote=.")
    if _could_be_one_column(best):
        raise DataflowError(
            f"{file} is either a table below a title, or one column with {best.dialect.delimiter!r} in its values. "
            f"Say which with skip_rows={best.header}, or with skip_rows=0."
        )


def _could_be_one_column(reading: _Reading) -> bool:
    """Whether neither a gap sets the header off from the titles, nor numbers set the rows off from the header."""
    above, below = reading.records[: reading.header], reading.records[reading.header + 1 :]
    if not above or reading.width == 1 or not all(len(record.cells) == 1 and record.cells[0] for record in above):
        return False
    names = [cell or "" for cell in reading.records[reading.header].cells]
    if any(_NUMBER.fullmatch(name) and not _YEAR.search(name) for name in names):
        return True
    is_prose = all(name.startswith(" ") for name in names[1:])
    if reading.dialect.delimiter == "," and reading.width > 2 and not is_prose:
        return False
    return not any(_NUMBER.fullmatch(cell) for record in below for cell in record.cells if cell)
