from __future__ import annotations

from typing import IO, Unpack

import polars as pl

from airflow_dataflow_provider.components.destinations.file import FileDestination, FileDestinationOptions
from airflow_dataflow_provider.connectors.files.excel.writer import ExcelWriter
from airflow_dataflow_provider.connectors.files.storage import PathLike
from airflow_dataflow_provider.engine import RunContext, Writer


class ExcelDestination(FileDestination):
    """Writes an .xlsx workbook of one sheet, which appears whole or not at all.

    Text stays text, also where it starts with `=`. A value that Excel would round, such as an integer of 16 digits,
    is written as text. More than 1,048,575 rows are an error.

    Args:
        path: A local path, or a URL such as `s3://bucket/key.xlsx`. Templated.
        sheet: The sheet's name. Templated.
        conn_id: The Airflow connection of the object store. Templated.

    Ports:
        errors: Rows with a text of more than 32,767 characters, which no cell holds.

    Example:
        >>> source = MemorySource([{"id": 1, "note": "=1+1"}, {"id": 2, "note": "paid"}])
        >>> _ = Dataflow(source >> ExcelDestination("notes.xlsx", sheet="Notes")).run()
        >>> show(pl.read_excel("notes.xlsx", sheet_name="Notes"))
        | id | note |
        |----|------|
        | 1  | =1+1 |
        | 2  | paid |
    """

    rejects = True
    is_text = False
    template_fields = (*FileDestination.template_fields, "sheet")

    def __init__(self, path: PathLike, *, sheet: str = "Sheet1", **options: Unpack[FileDestinationOptions]) -> None:
        super().__init__(path, **options)
        self.sheet = sheet

    def encode(self, stream: IO[bytes], schema: pl.Schema, context: RunContext) -> Writer:
        return ExcelWriter(stream, schema, str(self.sheet))
