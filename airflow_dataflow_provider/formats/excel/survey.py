"""Looks through a sheet's XML before it is loaded, for what the loader would get wrong."""

from __future__ import annotations

import io
import posixpath
import string
import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

import polars as pl

from airflow_dataflow_provider.engine import DataflowError, RunContext, format_bytes
from airflow_dataflow_provider.formats.excel import limits

_CHUNK_BYTES = 16 * 2**20
_OVERLAP_BYTES = 2**14

_FILLED_CELL = r"""[<:]c [^>]*r=["'][A-Z]+[0-9]+["'](?:[^>]*[^/>])?>\s*<[^/]"""
_FAR_CELL = r""" r=["'](?:[A-Z]{2}|[A-Z][0-9]{8})"""
_UNCALCULATED = r"""<c r="([A-Z]+[0-9]+)"(?: s="[0-9]+")?(?: t="n")?><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>"""
_ERROR = r"""t=["']e["']"""
_LONG_FRACTION = r"v>\s*[-+]?[0-9]*(?:\.[0-9]{10}|\.?[0-9]*[eE])"
_NUMBER_AS_TEXT = r"""t=["']str|[<:]t(?: [^>]*)?>[-+]?(?:[0-9.]+(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity|nan))<"""


class Survey(NamedTuple):
    """What a sheet may have. Each makes loading slower."""

    long_fractions: bool = True
    numbers_as_text: bool = True
    errors: bool = True


def survey(stored: bytes, sheet: str, file: object, context: RunContext) -> Survey:
    """Also refuses a formula with no result, and a sheet too large: the loader fills in all up to the farthest cell."""
    if not stored.startswith(b"PK"):  # An .xls sheet is small by its format.
        return Survey()
    with zipfile.ZipFile(io.BytesIO(stored)) as archive:
        part = _sheet_part(archive, sheet)
        found = dict.fromkeys((_FAR_CELL, _LONG_FRACTION, _NUMBER_AS_TEXT, _ERROR), False)
        for xml in _pieces(archive, part, context):
            if xml.str.contains("<f", literal=True).item() and (cell := xml.str.extract(_UNCALCULATED).item()):
                raise DataflowError(
                    f"cell {cell} of sheet {sheet!r} in {file} has a formula that was never calculated. "
                    "Open the workbook in a spreadsheet program, and save it."
                )
            found = {pattern: seen or xml.str.contains(pattern).item() for pattern, seen in found.items()}
        if found[_FAR_CELL]:
            _check_span(_pieces(archive, part, context), f"sheet {sheet!r} in {file}")
        shared = [name for name in archive.namelist() if "sharedstrings" in name.lower()]
        texts = (xml for name in shared for xml in _pieces(archive, name, context))
        numbers_as_text = found[_NUMBER_AS_TEXT] or any(xml.str.contains(_NUMBER_AS_TEXT).item() for xml in texts)
        return Survey(found[_LONG_FRACTION], numbers_as_text, found[_ERROR])


def check_workbook(stored: bytes, file: object) -> None:
    if zipfile.is_zipfile(io.BytesIO(stored)) and stored.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(stored)) as archive:
            if sum(part.file_size for part in archive.infolist()) > limits.MAX_UNPACKED_BYTES:
                raise limits.too_large(f"{file} unpacks to more than {format_bytes(limits.MAX_UNPACKED_BYTES)}")
            if "xl/workbook.xml" not in archive.namelist():
                raise DataflowError(f"{file} is not an .xlsx or .xls workbook. Save it as .xlsx.")


def _check_span(pieces: Iterator[pl.Series], sheet: str) -> None:
    rows = columns = 0
    for xml in pieces:
        cells = xml.str.extract_all(_FILLED_CELL).explode().str.extract(r"""r=["']([A-Z0-9]+)""").drop_nulls()
        if cells.is_empty():
            continue
        columns = max(columns, *map(limits.column_number, cells.str.strip_chars_end(string.digits).unique()))
        rows = max(rows, cells.str.strip_chars_start(string.ascii_uppercase).cast(pl.Int64).sort()[-1])
        if rows * columns > limits.MAX_CELLS:
            raise DataflowError(
                f"{sheet} spans {rows:,} rows and {columns:,} columns, more than {limits.MAX_CELLS:,} cells. "
                "Remove any stray cell far from the table, or split the data."
            )


def _sheet_part(archive: zipfile.ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    entry = next(each for each in sheets if each.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _pieces(archive: zipfile.ZipFile, part: str, context: RunContext) -> Iterator[pl.Series]:
    """The XML in pieces, which overlap so that each cell is whole in one."""
    with archive.open(part) as xml:
        overlap = b""
        while chunk := xml.read(_CHUNK_BYTES):
            context.check()
            yield pl.Series([(overlap + chunk).decode(errors="replace")])
            overlap = chunk[-_OVERLAP_BYTES:]
