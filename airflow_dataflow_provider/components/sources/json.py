from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.components.sources.file import FileSource, FileSourceOptions
from airflow_dataflow_provider.compute.types import Conversion, ParseOptions, match_names, plan_conversion
from airflow_dataflow_provider.connectors.files.csv.dialect import checked_encoding
from airflow_dataflow_provider.connectors.files.storage import Location, PathLike
from airflow_dataflow_provider.engine import ColumnError, DataflowError, Output, RunContext


class JsonSource(FileSource):
    """Reads JSON objects: one a line, in an array, or one after another. Nested values become structs and lists.

    Types are inferred from the first 4 MB, so that every digit is kept; text stays text unless `schema` says more.
    A key that a record lacks is null. A later record with a new key, or a value that does not fit, is rejected.

    Args:
        path: A local path or a URL, perhaps a glob, or a list of them. A .gz file is unpacked. Templated.
        conn_id: The Airflow connection of the object store. Templated.
        schema: Types for some keys or all, also for keys that appear late. `pl.String` keeps any value, as JSON.
        columns: The keys to read, in this order. Others are ignored. Templated.
        encoding: The text encoding. Templated.
        null_values: Texts that stand for null, such as "NA".
        date_format: How dates declared in `schema` are spelled, such as "%d/%m/%Y".
        decimal_comma: Whether numbers in quotes, declared in `schema`, have a decimal comma.
        thousands: Their thousands mark.

    Ports:
        errors: Records that are not valid JSON or do not fit, with their file, number and text.

    Example:
        >>> with open("orders.jsonl", "w") as file:
        ...     print('{"id": 1, "total": 12345678901234567.89}', '{"id": 2, "note": "gift"}', sep="\\n", file=file)
        >>> orders = MemoryDestination()
        >>> _ = Dataflow(JsonSource("orders.jsonl") >> orders).run()
        >>> show(orders)
        | id | total                | note |
        |----|----------------------|------|
        | 1  | 12345678901234567.89 | null |
        | 2  | null                 | gift |
    """

    template_fields = (*FileSource.template_fields, "encoding")

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        *,
        encoding: str = "utf-8",
        null_values: str | Sequence[str] | None = None,
        date_format: str | Sequence[str] | None = None,
        decimal_comma: bool | None = None,
        thousands: str | None = None,
        **options: Unpack[FileSourceOptions],
    ) -> None:
        super().__init__(path, **options)
        self.encoding = encoding
        self.parsing = ParseOptions.of(null_values, date_format, decimal_comma, thousands)

    def read_files(self, files: Sequence[Location], own: Iterable[Location], context: RunContext) -> Iterator[Output]:
        # These import numpy and pyarrow, which building a flow should not wait for.
        from airflow_dataflow_provider.connectors.files.json.parser import JsonParser
        from airflow_dataflow_provider.connectors.files.json.reader import read_rows, read_sample
        from airflow_dataflow_provider.connectors.files.json.shape import Shape, infer

        sample = read_sample(files, checked_encoding(self.encoding), context)
        if not sample and not self.schema:
            raise DataflowError(f"{files[0]} is empty. To read that as no rows, declare its columns with schema=.")
        shape = infer(sample, self.parsing.null_values)
        keys = list(shape.fields)
        columns = self.choose_columns(keys + self._unseen(keys), files[0])
        conversions = {}
        for key, declared in columns.values():
            seen = shape.fields.get(key) or Shape()
            if declared is None:
                conversions[key] = Conversion(seen.dtype(), ParseOptions(self.parsing.null_values), inferred=True)
            else:
                conversions[key] = plan_conversion(pl.Series(key, seen.texts, pl.String), declared, self.parsing)
        no_rows = pl.DataFrame(schema={name: conversions[key].dtype for name, (key, _) in columns.items()})
        if keys or all(declared for _, declared in columns.values()):
            yield no_rows
        else:
            yield pl.DataFrame(schema={name: declared or pl.Null for name, (_, declared) in columns.items()})
        parser = JsonParser(shape, conversions, others_ignored=self.columns is not None)
        for output in read_rows(own, self.encoding, parser, context):
            if isinstance(output, pl.DataFrame):
                if not output.height:
                    continue
                if not columns:
                    raise DataflowError("its first records have no keys. Declare the columns with schema=.")
                output.columns = list(columns)
            yield output

    def _unseen(self, keys: list[str]) -> list[str]:
        """Names for the keys that the first records lack: those declared; with no records, those in `columns` too."""
        named = list(self.schema if keys else dict.fromkeys([*self.schema, *(self.columns or ())]))
        exact = set(keys)
        return [name for name in named if name not in exact and not _is_among(name, keys)]


def _is_among(name: str, keys: list[str]) -> bool:
    with contextlib.suppress(ColumnError):
        return bool(match_names([name], keys))
    return False
