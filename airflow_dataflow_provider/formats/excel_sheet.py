"""Loads a sheet's cells, each exactly as it is stored."""

from __future__ import annotations

import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import polars as pl

from airflow_dataflow_provider.conversion import match_names
from airflow_dataflow_provider.engine import ColumnError, DataflowError, RunContext, format_bytes
from airflow_dataflow_provider.formats import excel_limits as limits
from airflow_dataflow_provider.optional import require
from airflow_dataflow_provider.storage import Location

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?", "Null": "#NULL!", "Num": "#NUM!", "Ref": "#REF!"}
_WHOLE_FLOATS = 2.0**53


@dataclass(frozen=True)
class Cells:
    """One column of a sheet."""

    text: pl.Series
    """Every cell: a number with all its digits, a date as ISO 8601, an error as Excel shows it."""
    numbers: pl.Series
    """The cells that are stored as numbers; null for the others."""
    errors: pl.Series
    """True for a cell such as #DIV/0!."""

    def gather(self, rows: pl.Series) -> Cells:
        return Cells(self.text.gather(rows), self.numbers.gather(rows), self.errors.gather(rows))


class Sheet:
    """The sheet that is named or numbered, or else the first one that is visible and has a cell."""

    def __init__(self, file: Location, wanted: str | int | None, context: RunContext) -> None:
        fastexcel = require("fastexcel", extra="excel")
        with file.open_stored() as stream:
            if stream.seek(0, 2) > limits.MAX_UNPACKED_BYTES:
                raise limits.too_large(f"{file} is larger than {format_bytes(limits.MAX_UNPACKED_BYTES)}")
            stream.seek(0)
            stored = stream.read()
        try:
            limits.check_workbook(stored, file)
            self._book = fastexcel.read_excel(stored)
            for name in _candidates(self._book.sheet_names, wanted, file):
                self.name = name
                limits.check_sheet(stored, self.name, file, context)
                loaded = self._load(dtypes="string")
                if wanted is not None or (loaded.visible == "visible" and loaded.height):
                    break
            else:
                self.columns: list[Cells] = []
                return
            text, errors = _text_and_errors(loaded)
            del loaded
            self.columns = self._cells(text, errors, context)
        except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
            raise DataflowError(
                f"{file} is empty, damaged, locked by a password, or not a workbook. Save it as .xlsx.", str(error)
            ) from error

    def durations(self, place: int, first_row: int) -> pl.Series | None:
        """A column from that row on, if it is formatted as elapsed time: as text, 36:00 is a date in 1900."""
        loaded = self._load(skip_rows=first_row, use_columns=[place], schema_sample_rows=None)
        values: pl.Series = loaded.to_polars().to_series().alias("")
        return values if values.dtype == pl.Duration else None

    def _load(self, skip_rows: int = 0, **options: Any) -> Any:
        return self._book.load_sheet(self.name, header_row=None, skip_rows=skip_rows, **options)

    def _cells(self, text: pl.DataFrame, errors: dict[int, dict[int, str]], context: RunContext) -> list[Cells]:
        """As text the loader rounds numbers; as floats it parses text too; as booleans it takes only true numbers."""
        context.check()
        floats = self._load(dtypes="float").to_polars()
        context.check()
        booleans = self._load(dtypes="boolean").to_polars()
        columns = []
        for place, (words, values, stored_as_number) in enumerate(zip(text, floats, booleans, strict=True)):
            is_number = stored_as_number.is_not_null() & ~words.is_in(["true", "false"])
            numbers = values.set(~is_number.fill_null(False), None).alias("")
            words = number_text(numbers).fill_null(words)
            is_error = pl.repeat(False, len(words), eager=True)
            if found := errors.get(place):
                words, is_error = words.scatter(list(found), list(found.values())), is_error.scatter(list(found), True)
            columns.append(Cells(words, numbers, is_error))
        return columns


def is_whole(numbers: pl.Series) -> pl.Series:
    return (numbers == numbers.floor()) & (numbers.abs() < _WHOLE_FLOATS)


def number_text(numbers: pl.Series) -> pl.Series:
    text = numbers.cast(pl.String)
    return text.str.strip_suffix(".0").zip_with(is_whole(numbers).fill_null(False), text)


def _candidates(names: list[str], wanted: str | int | None, file: Location) -> list[str]:
    if wanted is None:
        return names
    try:
        return [names[wanted] if isinstance(wanted, int) else match_names([wanted], names)[wanted]]
    except (IndexError, ColumnError):
        raise DataflowError(f"{file} has no sheet {wanted!r}. Its sheets are: {', '.join(map(repr, names))}.") from None


def _text_and_errors(loaded: Any) -> tuple[pl.DataFrame, dict[int, dict[int, str]]]:
    cells, failures = loaded.to_arrow_with_errors()
    errors: dict[int, dict[int, str]] = defaultdict(dict)
    for failure in failures.errors if failures else ():
        row, column = failure.offset_position
        kind = re.search(r"Error\((\w+)\)", failure.detail)
        errors[column][row] = _ERRORS.get(kind[1] if kind else "", "#VALUE!")
    return pl.DataFrame(cells), errors
