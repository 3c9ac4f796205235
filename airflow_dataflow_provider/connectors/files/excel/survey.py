"""Looks through a sheet's XML before it is loaded, for what the loader would get wrong."""

from __future__ import annotations

import io
import itertools
import posixpath
import re
import string
import zipfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import polars as pl

from airflow_dataflow_provider.connectors.files.ahead import map_ahead
from airflow_dataflow_provider.connectors.files.excel import limits
from airflow_dataflow_provider.engine import DataflowError, RunContext, format_bytes

_CHUNK_BYTES = 2 * 2**20
_SMALL_BYTES = 200_000_000
_OVERLAP_BYTES = 2**14

_FILLED_CELL = r"""[<:]c [^>]*r=["'][A-Z]+[0-9]+["'](?:[^>]*[^/>])?>\s*<[^/]"""
_FAR_CELL = r""" r=["'](?:[A-Z]{2}|[A-Z][0-9]{8})"""
_FORMULA = "<f[ >]"
_UNCALCULATED = r"""<c r="([A-Z]+[0-9]+)"(?: s="[0-9]+")?(?: t="n")?><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>"""
_RESULT_IS_ZERO = r"""<c r="([A-Z]+[0-9]+)"[^>]*><f[^>]*>[^<]*</f><v>0</v>"""
_OTHER_RESULT = r"</f><v>(?:[^0<]|0[^<])"
_ERROR = r"""t=["']e["']"""
_LONG_FRACTION = r"v>\s*[-+]?[0-9]*(?:\.[0-9]{10}|\.?[0-9]*[eE])"
_NUMBER_AS_TEXT = r"""t=["']str|[<:]t(?: [^>]*)?>[-+]?(?:[0-9.]+(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity|nan))<"""

# In an .xls file: the owner that xlwt names, and the empty text that it puts for each formula's result.
_XLWT = b"\x5c\0\x70\0None  "
_XLWT_FORMULA = re.compile(rb"\x06\0..(..)(.)\0..\x03\0{5}\xff\xff\0{6}", re.DOTALL)
# A number format under one of the ids 50 to 58. Gnumeric uses those freely, and the loader takes them for dates.
_FORMAT_IN_PLACE_OF_A_DATE = re.compile(rb"\x1e\x04.\0[\x32-\x3a]\0.\0[\0\x01](?![DMYdhmy]|\[\$-)[ -~]", re.DOTALL)


class Survey(NamedTuple):
    """What a sheet may have. Each makes loading slower."""

    long_fractions: bool = True
    numbers_as_text: bool = True
    errors: bool = True
    is_small: bool = False
    """Whether it may be in memory twice."""
    totals: Sequence[tuple[int, range]] = ()
    """The row and the columns, from 1, of the totals that each table declares."""


def survey(stored: bytes, sheet: str, file: object, context: RunContext) -> Survey:
    """Also refuses a formula with no result, and a sheet too large: the loader fills in all up to the farthest cell."""
    where = f"sheet {sheet!r} in {file}"
    if not stored.startswith(b"PK"):  # An .xls sheet is small by its format.
        return Survey()
    with _archive(stored) as archive:
        part = _sheet_part(archive, sheet)
        wanted = [_FAR_CELL, _LONG_FRACTION, _NUMBER_AS_TEXT, _ERROR, _FORMULA]
        found = _search(_pieces(archive, part, context), wanted, context)
        if _FAR_CELL in found:
            _check_span(_pieces(archive, part, context), where)
        if _FORMULA in found:
            awaits_calculation = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
            _check_results(_pieces(archive, part, context), where, awaits_calculation=awaits_calculation)
        shared = [name for name in archive.namelist() if "sharedstrings" in name.lower()]
        texts = (xml for name in shared for xml in _pieces(archive, name, context))
        found |= _search(texts, [_NUMBER_AS_TEXT], context)
        is_small = _unpacked_bytes(archive) <= _SMALL_BYTES
        return Survey(
            _LONG_FRACTION in found, _NUMBER_AS_TEXT in found, _ERROR in found, is_small, list(_totals(archive, part))
        )


def check_workbook(stored: bytes, file: object) -> None:
    if not stored.startswith(b"PK"):
        _check_xls(stored, file)
    elif zipfile.is_zipfile(io.BytesIO(stored)):
        with _archive(stored) as archive:
            if _unpacked_bytes(archive) > limits.MAX_UNPACKED_BYTES:
                raise limits.too_large(f"{file} unpacks to more than {format_bytes(limits.MAX_UNPACKED_BYTES)}")
            if "xl/workbook.xml" not in archive.NameToInfo:
                raise DataflowError(f"{file} is not an .xlsx or .xls workbook. Save it as .xlsx.")


def _check_xls(stored: bytes, file: object) -> None:
    if _XLWT in stored and (formula := _XLWT_FORMULA.search(stored)):
        row, column = (int.from_bytes(each, "little") + 1 for each in formula.groups())
        raise _never_calculated(f"{limits.column_letters(column)}{row}", file)
    if _FORMAT_IN_PLACE_OF_A_DATE.search(stored):
        raise DataflowError(f"{file} has number formats that cannot be told from dates. Save it as .xlsx.")


def _check_results(pieces: Iterator[pl.Series], sheet: str, *, awaits_calculation: bool) -> None:
    """Libraries that write formulas leave the result out, or put 0 for each and ask for a calculation on opening."""
    zero = None
    for xml in pieces:
        if cell := xml.str.extract(_UNCALCULATED).item():
            raise _never_calculated(cell, sheet)
        if awaits_calculation := awaits_calculation and not xml.str.contains(_OTHER_RESULT).item():
            zero = zero or xml.str.extract(_RESULT_IS_ZERO).item()
    if awaits_calculation and zero:
        raise _never_calculated(zero, sheet)


def _never_calculated(cell: str, where: object) -> DataflowError:
    return DataflowError(
        f"cell {cell} of {where} has a formula that was never calculated. "
        "Open the workbook in a spreadsheet program, and save it."
    )


def _search(pieces: Iterator[pl.Series], patterns: list[str], context: RunContext) -> set[str]:
    """The patterns that occur. One piece is searched while the next is unpacked."""
    found = map_ahead(lambda xml: [each for each in patterns if xml.str.contains(each).item()], pieces, context)
    return set(itertools.chain.from_iterable(found))


def _unpacked_bytes(archive: zipfile.ZipFile) -> int:
    return sum(part.file_size for part in archive.infolist())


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
    return next(part for key, _, part in _links(archive, "xl/workbook.xml") if key == link)


def _totals(archive: zipfile.ZipFile, sheet_part: str) -> Iterator[tuple[int, range]]:
    for _, kind, part in _links(archive, sheet_part):
        if kind == "table" and (table := ElementTree.fromstring(archive.read(part))).get("totalsRowCount") == "1":
            (left, _), (right, row) = re.findall(r"([A-Z]+)\$?([0-9]+)", table.attrib["ref"])
            yield int(row), range(limits.column_number(left), limits.column_number(right) + 1)


def _links(archive: zipfile.ZipFile, part: str) -> Iterator[tuple[str, str, str]]:
    """The id, kind and name of each part that this one refers to."""
    folder, name = posixpath.split(part)
    if (listing := f"{folder}/_rels/{name}.rels") in archive.NameToInfo:
        for link in ElementTree.fromstring(archive.read(listing)):
            target = posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"].replace("\\", "/")))
            yield link.attrib["Id"], posixpath.basename(link.attrib["Type"]), target.lstrip("/")


def _archive(stored: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(stored))
    # Some Windows programs name the parts with backslashes.
    archive.NameToInfo |= {part.filename.replace("\\", "/"): part for part in archive.infolist()}
    return archive


def _pieces(archive: zipfile.ZipFile, part: str, context: RunContext) -> Iterator[pl.Series]:
    """The XML in pieces, which overlap so that each cell is whole in one."""
    with archive.open(part) as xml:
        overlap = b""
        while chunk := xml.read(_CHUNK_BYTES):
            context.check()
            yield pl.Series([(overlap + chunk).decode(errors="replace")])
            overlap = chunk[-_OVERLAP_BYTES:]
