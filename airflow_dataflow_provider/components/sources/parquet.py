from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Unpack
from urllib.parse import unquote

import polars as pl

from airflow_dataflow_provider.components.sources.file import FileSource, FileSourceOptions
from airflow_dataflow_provider.compute.expressions import exact_condition, row_expression
from airflow_dataflow_provider.compute.types import Conversion, convert_columns
from airflow_dataflow_provider.connectors.files.parquet.reader import (
    coalesced,
    is_large,
    is_tiny,
    naming,
    read_schema,
    scan,
    scans,
    short_scans,
)
from airflow_dataflow_provider.connectors.files.storage import Location, PathLike
from airflow_dataflow_provider.engine import ColumnError, DataflowError, Output, RunContext

_TINY_FILES_ROWS = 5_000
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


class ParquetSource(FileSource):
    """Reads Parquet files, and decodes only the columns and row groups that are needed.

    The first file gives the columns and types. Other files are matched to it by name, and converted exactly.

    Args:
        path: A local path or a URL, perhaps a glob, or a list of them. Templated.
        filter: A condition that rows must meet. It may use columns that `columns` leaves out.
        conn_id: The Airflow connection of the object store. Templated.
        schema: Types for some columns or all, in place of those stored.
        columns: The columns to read, in this order. Templated.

    Ports:
        errors: Records with a value that does not fit its column's type exactly.

    Example:
        >>> pl.DataFrame({"id": [1, 2, 3], "city": ["Oslo", "Lima", "Pune"]}).write_parquet("cities.parquet")
        >>> cities = MemoryDestination()
        >>> _ = Dataflow(ParquetSource("cities.parquet", columns=["city"], filter=pl.col("id") > 1) >> cities).run()
        >>> show(cities)
        | city |
        |------|
        | Lima |
        | Pune |
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        *,
        filter: pl.Expr | None = None,
        **options: Unpack[FileSourceOptions],
    ) -> None:
        super().__init__(path, **options)
        self.filter = None if filter is None else row_expression(filter, f"{self}: filter")

    def read_files(self, files: Sequence[Location], own: Iterable[Location], context: RunContext) -> Iterable[Output]:
        reading = _Reading(self, files[0], context)
        yield pl.DataFrame(schema=reading.output)
        yield from coalesced(reading.rows(list(own)))


class _Reading:
    """One run's plan: the stored columns to read, their names and types from there on, and the condition."""

    def __init__(self, source: ParquetSource, first: Location, context: RunContext) -> None:
        self._source, self._first, self._context = source, first, context
        paths = source.path if isinstance(source.path, list | tuple) else [source.path]
        self._typed_folders = {folder for path in paths for folder in str(path).split("/")}
        self._stored = self._with_folders(pl.LazyFrame(schema=(own := read_schema(first))), first).collect_schema()
        self._has_folders = self._stored != own
        names = self._stored.names()
        chosen = source.choose_columns(names, first)
        self._columns = dict(chosen)
        if source.filter is not None and source.columns is not None:
            others = [name for name in dict.fromkeys(source.filter.meta.root_names()) if name not in chosen]
            self._columns |= source.choose_columns(names, first, others)
        self._types = {name: declared or self._stored[stored] for name, (stored, declared) in self._columns.items()}
        self.output = pl.Schema({name: self._types[name] for name in chosen})
        self._condition: pl.Expr | None = None
        if source.filter is not None:
            self._condition = exact_condition(source.filter, pl.Schema(self._types)).checked

    def rows(self, files: list[Location]) -> Iterator[Output]:
        done = 0
        unchanged = all(self._stored[stored] == self._types[name] for name, (stored, _) in self._columns.items())
        are_alike = unchanged and not self._has_folders and all(file.is_local for file in files)
        if are_alike and len(files) > 1 and not self._in_slices(files[0]):
            extra = "raise" if self._source.columns is None else "ignore"
            together = scan([file.path for file in files], schema=self._stored, extra_columns=extra)
            # Polars hands over a batch for each file, unless it is given a size.
            chunk = _TINY_FILES_ROWS if all(is_tiny(file) for file in files[:: len(files) // 10 + 1]) else None
            try:
                for batch in self._chosen(self._renamed(together, self._stored)).collect_batches(chunk_size=chunk):
                    done += batch.height
                    yield batch
                return
            except pl.exceptions.PolarsError:
                pass  # A file differs from the first. Find it, and go on from the same row, a file at a time.
        for file in files:
            with naming(file):
                for output in self._rows_of(file):
                    if done and isinstance(output, pl.DataFrame):
                        output, done = output.slice(done), max(done - output.height, 0)
                    yield output

    def _in_slices(self, file: Location) -> bool:
        """Whether so much of the file is decoded that the memory saved is worth the planning."""
        return self._condition is None and len(self._columns) * 2 > len(self._stored) and is_large(file)

    def _rows_of(self, file: Location) -> Iterator[Output]:
        needed = [stored for stored, _ in self._columns.values()]
        before = 0
        columns = None if self._source.columns is None else needed
        for rows in short_scans(file) if self._in_slices(file) else scans(file, columns, self._context):
            rows = self._with_folders(rows, file)
            stored = rows.collect_schema()
            self._source.check_columns(file, stored.names(), self._first, needed)
            conversions = {
                name: Conversion(self._types[name], inferred=declared is None)
                for name, (found, declared) in self._columns.items()
                if stored[found] != self._types[name]
            }
            rows = self._renamed(rows, stored)
            if not conversions:
                yield from self._chosen(rows).collect_batches()
                continue
            for batch in rows.collect_batches():
                yield from self._converted(batch, conversions, file, before)
                before += batch.height

    def _with_folders(self, rows: pl.LazyFrame, file: Location) -> pl.LazyFrame:
        """Spark and Hive keep a column's value in a folder's name alone, as in day=2026-01-02."""
        matched = [each for each in file.path.split("/")[:-1] if "=" in each[1:] and each not in self._typed_folders]
        for name, _, value in (map(unquote, folder.partition("=")) for folder in matched):
            if name not in rows.collect_schema():
                rows = rows.with_columns(pl.lit(None if value == _NULL_FOLDER else value, pl.String).alias(name))
        return rows

    def _converted(
        self, batch: pl.DataFrame, conversions: dict[str, Conversion], file: Location, before: int
    ) -> Iterator[Output]:
        try:
            rows, rejected = convert_columns(batch, conversions)
        except ColumnError as error:
            raise DataflowError(f"in {file}, {error} Or declare a type that fits all files with schema=.") from None
        yield self._chosen(rows.lazy()).collect()
        if rejected is not None:
            yield rejected.from_source(before, str(file))

    def _renamed(self, rows: pl.LazyFrame, stored: pl.Schema) -> pl.LazyFrame:
        places = {name: place for place, name in enumerate(stored)}
        if list(places) == list(self._columns):
            return rows
        return rows.select(pl.nth(places[found]).alias(name) for name, (found, _) in self._columns.items())

    def _chosen(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        if self._condition is not None:
            rows = rows.filter(self._condition)
        return rows if len(self.output) == len(self._columns) else rows.select(pl.nth(range(len(self.output))))
