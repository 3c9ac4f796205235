from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.components.sources.file import FileSource, FileSourceOptions
from airflow_dataflow_provider.compute.types import ParseOptions
from airflow_dataflow_provider.connectors.files.excel.sheet import Sheet
from airflow_dataflow_provider.connectors.files.excel.table import Table
from airflow_dataflow_provider.connectors.files.storage import Location, PathLike
from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, Output, RunContext


class ExcelSource(FileSource):
    """Reads the table on one sheet of .xlsx, .xlsm or .xls workbooks. It needs the `excel` extra.

    Titles, blank rows and blank columns are skipped. A formula gives its stored result. Types come from all rows of
    the first workbook that has any, and a column of mixed kinds is text. A sheet is loaded whole.

    Args:
        path: A local path or a URL, perhaps a glob, or a list of them. Templated.
        sheet: A name, or a position from 0. By default the first that is visible and not empty. Templated.
        header: Whether the table has a header. Without one, columns are `column_1`, `column_2` and so on.
        skip_rows: How many rows come before the header. By default, title rows are found and skipped.
        null_values: Texts that stand for null, such as "NA" or "#N/A".
        date_format: How dates that were typed as text are spelled, such as "%d/%m/%Y".
        decimal_comma: Whether numbers that were typed as text have a decimal comma.
        thousands: Their thousands mark.
        conn_id: The Airflow connection of the object store. Templated.
        schema: Types for some columns or all.
        columns: The columns to read, in this order. Templated.

    Ports:
        errors: Records with an error cell, such as #DIV/0!, or a value that does not fit its column's type.

    Example:
        >>> source = MemorySource([{"zip": "00123", "price": 1.5}, {"zip": "10115", "price": 2.0}])
        >>> _ = Dataflow(source >> ExcelDestination("prices.xlsx")).run()
        >>> prices = MemoryDestination()
        >>> _ = Dataflow(ExcelSource("prices.xlsx") >> prices).run()
        >>> show(prices)
        | zip   | price |
        |-------|-------|
        | 00123 | 1.5   |
        | 10115 | 2.0   |
    """

    template_fields = (*FileSource.template_fields, "sheet")

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        *,
        sheet: str | int | None = None,
        header: bool = True,
        skip_rows: int | None = None,
        null_values: str | Sequence[str] | None = None,
        date_format: str | Sequence[str] | None = None,
        decimal_comma: bool | None = None,
        thousands: str | None = None,
        **options: Unpack[FileSourceOptions],
    ) -> None:
        super().__init__(path, **options)
        if not isinstance(header, bool):
            raise InvalidFlow(f"{self}: header is True or False. To start further down, give skip_rows=.")
        if skip_rows is not None and (not isinstance(skip_rows, int) or skip_rows < 0):
            raise InvalidFlow(f"{self}: skip_rows is a number of rows, 0 or more.")
        self.sheet = sheet
        self.header = header
        self.skip_rows = skip_rows
        self.parsing = ParseOptions.of(null_values, date_format, decimal_comma, thousands)

    def read_files(self, files: Sequence[Location], own: Iterable[Location], context: RunContext) -> Iterator[Output]:
        def load(file: Location) -> Table:
            sheet = Sheet(file, self.sheet, context)
            table = Table(file, sheet, header=self.header, skip_rows=self.skip_rows, context=context)
            if not table.names and not self.schema:
                raise DataflowError(f"{file} is empty. To read that as no rows, declare its columns with schema=.")
            return table

        model = load(files[0])
        for file in files[1:]:
            if not len(model) and (other := load(file)).names:
                model = other
        if not model.names:
            yield pl.DataFrame(
                schema={name: self.schema.get(name, pl.String()) for name in self.columns or self.schema}
            )
            return
        first, columns = model.file, self.choose_columns(model.names, model.file)
        conversions = {found: model.plan(found, declared, self.parsing) for found, declared in columns.values()}
        no_rows = pl.DataFrame(schema={name: conversions[found].dtype for name, (found, _) in columns.items()})
        if not len(model) and not all(declared for _, declared in columns.values()):
            yield pl.DataFrame(schema={name: declared or pl.Null for name, (_, declared) in columns.items()})
        else:
            yield no_rows
        for file in own:
            model = model if file == model.file else load(file)
            if not len(model):
                continue
            found = self.match_columns(file, model.names, first, list(conversions))
            for output in model.rows(dict(zip(found, conversions.values(), strict=True))):
                if isinstance(output, pl.DataFrame):
                    output.columns = list(columns)
                yield output
