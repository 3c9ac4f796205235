"""The table on a sheet: its header, its rows, and their types."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

import polars as pl

from airflow_dataflow_provider.compute.types import (
    Conversion,
    ParseOptions,
    column_names,
    convert_columns,
    find_header,
    plan_conversion,
)
from airflow_dataflow_provider.connectors.files.excel.sheet import Cells, Sheet, is_whole, number_text
from airflow_dataflow_provider.connectors.files.storage import Location
from airflow_dataflow_provider.engine import Output, Rejected, RunContext

_HEADER_ROWS = 50
_SHOWN_DIGITS = 15
_MIDNIGHT = r"^([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00:00$"
_DAY_ZERO = r"^(?:1899-12-3[01]|1904-01-01) ([0-9:.]{8,})$"  # A time of day is a moment on the workbook's day 0.
_TIME = r"^(?:(?:1899-12-3[01]|1904-01-01) )?[0-9]{2}:[0-9]{2}:[0-9.]+$"


class Table:
    """A sheet without its titles, blank rows and blank columns."""

    def __init__(
        self, file: Location, sheet: Sheet, *, header: bool, skip_rows: int | None, context: RunContext
    ) -> None:
        seeks_header, skip_rows = skip_rows is None, skip_rows or 0
        self.file = file
        self._sheet = sheet
        filled = [
            each.text.slice(skip_rows).str.strip_chars().str.len_bytes().fill_null(0) > 0 for each in sheet.columns
        ]
        rows = pl.select(pl.any_horizontal(False, *filled)).to_series().arg_true() + skip_rows
        heading: list[str | None] = [None] * len(filled)
        self._first_row = skip_rows
        if header and len(rows):
            top = list(zip(*(_dates(each.text.slice(rows[0], _HEADER_ROWS)) for each in sheet.columns), strict=True))
            found = (find_header(top) or 0) if seeks_header else 0
            heading, self._first_row = list(top[found]), rows[0] + found + 1
        self._rows = rows.filter(rows >= self._first_row)
        self._places = [
            place
            for place, name in enumerate(heading)
            if (name or "").strip() or filled[place].slice(self._first_row - skip_rows).any()
        ]
        self.names = column_names([heading[place] for place in self._places])
        self._cells = {
            name: sheet.columns[at].gather(self._rows) for name, at in zip(self.names, self._places, strict=True)
        }
        titles = len(rows) - len(self._rows) - header
        blanks = len(filled[0]) - len(rows) if filled else 0
        if titles > 0 or blanks:
            context.log.info("%s: skipped %d title rows and %d blank rows in %s", context.name, titles, blanks, file)

    def __len__(self) -> int:
        return len(self._rows)

    def plan(self, name: str, declared: pl.DataType | None, options: ParseOptions) -> Conversion:
        """How a column gets its type, judged by all its cells but errors."""
        cells = self._cells[name]
        cells = cells.gather((~cells.errors & cells.text.is_not_null()).arg_true())
        if declared is None and len(cells.text):
            if not cells.numbers.has_nulls():
                return Conversion(pl.Int64() if is_whole(cells.numbers).all() else pl.Float64(), options, inferred=True)
            if (durations := self._durations(name)) is not None:
                return Conversion(durations.dtype, options, inferred=True)
            if cells.text.str.contains(_TIME).all() and cells.text.str.contains(_DAY_ZERO).any():
                return Conversion(pl.Time(), options, inferred=True)
        # How numbers are spelled shows only in the cells that were typed as text.
        typed = plan_conversion(_dates(cells.text.filter(cells.numbers.is_null())).alias(name), declared, options)
        if declared is not None or cells.numbers.count() == 0:
            return typed
        settled = dataclasses.replace(typed.options, decimal_comma=bool(typed.options.decimal_comma))
        return plan_conversion(_spelled(cells, Conversion(pl.Float64(), settled)), None, settled)

    def rows(self, conversions: Mapping[str, Conversion]) -> Iterator[Output]:
        """The named columns, converted; then the records that do not fit, or hold an error."""
        values = {name: self._values(name, each) for name, each in conversions.items()}
        faults = [self._errors(name, each) for name, each in conversions.items() if self._cells[name].errors.any()]
        rows, bad = convert_columns(pl.DataFrame(values), conversions)
        records = pl.int_range(1, len(self) + 1, eager=True).alias("record")
        if bad is not None:
            found = records.gather(bad.positions)
            faults.append(pl.DataFrame({"record": found, "column": bad.column, "message": bad.message}))
            records = records.filter(~records.is_in(found.implode()))
        if not faults:
            yield rows
            return
        record, column, message = pl.concat(faults).unique("record", keep="first").sort("record")
        yield rows.filter(~records.is_in(record.implode()))
        if len(record):
            cells = [
                each.text.gather(record - 1).fill_null("").alias(str(at))
                for at, each in enumerate(self._cells.values())
            ]
            raw = pl.select(pl.concat_str(cells, separator="\t")).to_series()
            yield Rejected(message, column=column, file=str(self.file), record=record, raw=raw)

    def _values(self, name: str, conversion: Conversion) -> pl.Series:
        if conversion.dtype == pl.Duration and (durations := self._durations(name)) is not None:
            return durations
        cells = self._cells[name]
        only_numbers = cells.numbers.count() == cells.text.count() and not conversion.options.null_values
        is_exact = conversion.dtype == pl.Float64 or (conversion.dtype == pl.Int64 and is_whole(cells.numbers).all())
        if only_numbers and is_exact:
            return cells.numbers.cast(conversion.dtype)
        text = _spelled(cells, conversion)
        return text.clear(len(text)).cast(conversion.dtype) if text.count() == 0 else text

    def _errors(self, name: str, conversion: Conversion) -> pl.DataFrame:
        cells = self._cells[name]
        kept = conversion.dtype == pl.String and not conversion.inferred
        faulty = cells.errors & ~cells.text.is_in(list(conversion.options.null_values)) & (not kept)
        fix = ". List it in null_values=, or declare the column as pl.String with schema=."
        message = "The cell holds the error " + cells.text.filter(faulty) + fix
        record = faulty.arg_true().cast(pl.Int64) + 1
        return pl.DataFrame({"record": record, "message": message}).select(
            "record", column=pl.lit(name), message="message"
        )

    def _durations(self, name: str) -> pl.Series | None:
        text = self._cells[name].text
        if not text.count() or not text.str.contains("^(?:18|19[0-2])[0-9-]{7,8} [0-9:.]+$").all():
            return None
        durations = self._sheet.durations(self._places[self.names.index(name)], self._first_row)
        return None if durations is None else durations.gather(self._rows - self._first_row)


def _spelled(cells: Cells, conversion: Conversion) -> pl.Series:
    """Every cell as text that this conversion reads as the cell's own value."""
    dtype = conversion.dtype
    if dtype == pl.Time:
        return cells.text.str.replace(_DAY_ZERO, "$1")
    if not dtype.is_numeric():
        return _dates(cells.text)
    text = cells.text
    if dtype.is_decimal() and not conversion.inferred:  # A formula leaves noise past the digits that Excel shows.
        shown = cells.numbers.zip_with(
            is_whole(cells.numbers).fill_null(True), cells.numbers.round_sig_figs(_SHOWN_DIGITS)
        )
        text = number_text(shown).fill_null(text)
    if conversion.options.decimal_comma:
        text = text.str.replace(".", ",", literal=True).zip_with(cells.numbers.is_not_null(), text)
    return text


def _dates(text: pl.Series) -> pl.Series:
    """A workbook has no type for a day, only its midnight."""
    return text.str.replace(_MIDNIGHT, "$1") if text.str.ends_with(" 00:00:00").any() else text
