"""What a workbook may hold, checked before it is loaded."""

from __future__ import annotations

import io
import posixpath
import string
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

import polars as pl

from airflow_dataflow_provider.engine import DataflowError, RunContext, format_bytes

MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CELLS = 50_000_000
MAX_UNPACKED_BYTES = 2_000_000_000

_ALPHABET = string.ascii_uppercase
_CHUNK_BYTES = 16 * 2**20
_FILLED_CELL = r"""[<:]c [^>]*r=["'][A-Z]+[0-9]+["'](?:[^>]*[^/>])?>\s*<[^/]"""
_UNCALCULATED = r"""<c r="([A-Z]+[0-9]+)"(?: s="[0-9]+")?(?: t="n")?><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>"""


def too_large(what: str) -> DataflowError:
    return DataflowError(f"{what}. Split the data, or use CSV or Parquet.")


def check_workbook(stored: bytes, file: object) -> None:
    if zipfile.is_zipfile(io.BytesIO(stored)) and stored.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(stored)) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise too_large(f"{file} unpacks to more than {format_bytes(MAX_UNPACKED_BYTES)}")
            if "xl/workbook.xml" not in archive.namelist():
                raise DataflowError(f"{file} is not an .xlsx or .xls workbook. Save it as .xlsx.")


def check_sheet(stored: bytes, sheet: str, file: object, context: RunContext) -> None:
    """Refuse two things that the loader does not: a far cell, for it fills in all between; and a blank formula."""
    if not stored.startswith(b"PK"):  # An .xls sheet is small by its format.
        return
    rows = columns = 0
    for xml in _sheet_xml(stored, sheet):
        context.check()
        if cell := xml.str.extract(_UNCALCULATED).item():
            raise DataflowError(
                f"cell {cell} of sheet {sheet!r} in {file} has a formula that was never calculated. "
                "Open the workbook in a spreadsheet program, and save it."
            )
        cells = xml.str.extract_all(_FILLED_CELL).explode().str.extract(r"""r=["']([A-Z0-9]+)""").drop_nulls()
        letters = cells.str.strip_chars_end("0123456789").unique()
        columns = max(columns, *map(_column_number, letters), 0)
        rows = max(rows, cells.str.strip_chars_start(_ALPHABET).cast(pl.Float64).max() or 0)  # type: ignore[assignment,type-var]
        if rows * columns > MAX_CELLS:
            raise DataflowError(
                f"sheet {sheet!r} in {file} spans {rows:,.0f} rows and {columns:,} columns, "
                f"more than {MAX_CELLS:,} cells. Remove any stray cell far from the table, or split the data."
            )


def column_letters(number: int) -> str:
    """A for 1, AA for 27."""
    return column_letters((number - 1) // 26) + _ALPHABET[(number - 1) % 26] if number else ""


def _column_number(letters: str) -> int:
    return sum((_ALPHABET.index(letter) + 1) * 26**place for place, letter in enumerate(letters[::-1][:8]))


def _sheet_xml(stored: bytes, sheet: str) -> Iterator[pl.Series]:
    """The sheet's XML in pieces, which overlap so that no cell is cut in all of them."""
    with zipfile.ZipFile(io.BytesIO(stored)) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        entry = next(each for each in sheets if each.get("name") == sheet)
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        with archive.open(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")) as part:
            overlap = b""
            while chunk := part.read(_CHUNK_BYTES):
                yield pl.Series([(overlap + chunk).decode(errors="replace")])
                overlap = chunk[-(2**14) :]
