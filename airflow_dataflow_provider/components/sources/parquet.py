from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Unpack
from urllib.parse import unquote

import polars as pl

from airflow_dataflow_provider.components.sources.file import FileSource, FileSourceOptions
from airflow_dataflow_provider.compute.expressions import exact_condition, row_expression
from airflow_dataflow_provider.compute.types import Conversion, convert_columns
from airflow_dataflow_provider.compute.types.nesting import leaves
from airflow_dataflow_provider.connectors.files.parquet.int96 import check_range
from airflow_dataflow_provider.connectors.files.parquet.reader import POLARS_ERRORS, ParquetFile
from airflow_dataflow_provider.connectors.files.parquet.scans import batches_of, scan
from airflow_dataflow_provider.connectors.files.storage import Location, PathLike
from airflow_dataflow_provider.engine import ColumnError, DataflowError, Output, RunContext, filled

_BATCH_BYTES = 2**20
_MAX_JOINED = 256
_TINY_FILE_BYTES = 32 * 2**10
_TINY_FILES_ROWS = 5_000
_LARGE_FILE_BYTES = 128 * 2**20
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


class ParquetSource(FileSource):
    """Reads Parquet files, and decodes only the columns and row groups that are needed.

    The first file with rows gives the columns and types. Other files are matched to it by name, and converted exactly.
    A column that has the null type there takes its type from a later file.

    Args:
        path: A local path or a URL, perhaps a glob, or a list of them. Templated.
        filter: A condition that rows must meet. It may use columns that `columns` leaves out.
        conn_id: The Airflow connection of the object store. Templated.
        schema: Types for some columns or all, in position of those stored.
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
        scanner = _Scanner(self, files, context)
        yield pl.DataFrame(schema=scanner.output)
        yield from _coalesced(scanner.rows(list(own)))


class _Scanner:
    """Reads the files for one run. The first file with rows settles the names and types of the output."""

    def __init__(self, source: ParquetSource, files: Sequence[Location], context: RunContext) -> None:
        self._source, self._context = source, context
        paths = source.path if isinstance(source.path, list | tuple) else [source.path]
        self._spelled_folders = {folder for path in paths for folder in str(path).split("/")}
        with_rows = (file for each in files if not (file := ParquetFile(each, context)).is_empty)
        self._first = first = next(with_rows, None) or ParquetFile(files[0], context)
        names = [*first.schema, *self._folder_columns(first)]
        chosen = source.choose_columns(names, first.location)
        self._columns = dict(chosen)
        if source.filter is not None and source.columns is not None:
            others = [name for name in dict.fromkeys(source.filter.meta.root_names()) if name not in chosen]
            self._columns |= source.choose_columns(names, first.location, others)
        self._needed = [found for found, _ in self._columns.values()]
        self._stored = self._stored_types(first)
        self._widen(with_rows)
        self._types = {name: declared or self._stored[found] for name, (found, declared) in self._columns.items()}
        self.output = pl.Schema({name: self._types[name] for name in chosen})
        self._condition: pl.Expr | None = None
        if source.filter is not None:
            self._condition = exact_condition(source.filter, pl.Schema(self._types)).checked

    def _widen(self, later_files: Iterator[ParquetFile]) -> None:
        """Give each column of the null type the type that it has in the first later file that knows."""
        inferred = [found for found, declared in self._columns.values() if declared is None]
        while (unknown := [name for name in inferred if pl.Null in leaves(self._stored[name])]) and (
            file := next(later_files, None)
        ):
            for name, dtype in file.types(name for name in unknown if name in file.schema).items():
                self._stored[name] = filled(self._stored[name], dtype)

    def rows(self, files: list[Location]) -> Iterator[Output]:
        done = 0
        if alike := self._alike(files):
            done, is_complete = yield from self._rows_of_all(alike)
            if is_complete:
                return
        for location in files:
            file = self._first if location == self._first.location else ParquetFile(location, self._context)
            for output in () if file.is_empty else self._rows_of(file):
                if done and isinstance(output, pl.DataFrame):
                    output, done = output.slice(done), max(done - output.height, 0)
                yield output

    def _alike(self, files: list[Location]) -> list[Location]:
        """The files with rows, if one scan can read them all, which is quicker for small files. Otherwise empty."""
        first = self._first
        if len(files) < 2 or not all(file.is_local for file in files) or self._in_slices(first):
            return []
        if self._conversions(self._stored) or self._folder_columns(first) or not first.suits_polars(self._needed):
            return []
        with_rows = []
        for location in files:
            self._context.check()
            file = ParquetFile(location, self._context)
            if file.is_empty:
                continue
            if not file.is_plain and (self._stored_types(file) != self._stored or not file.suits_polars(self._needed)):
                return []
            with_rows.append(location)
        return with_rows

    def _rows_of_all(self, files: list[Location]) -> Generator[pl.DataFrame, None, tuple[int, bool]]:
        """Returns how many rows it gave, and whether those were all. It stops at a file that differs from the first."""
        extra = "raise" if self._source.columns is None else "ignore"
        rows = scan([file.path for file in files], schema=self._stored, extra_columns=extra)
        # Polars hands over a batch for each file, unless it is given a size.
        are_tiny = all(os.path.getsize(file.path) < _TINY_FILE_BYTES for file in files[:: len(files) // 10 + 1])
        times, done = self._int96_columns(self._first), 0
        try:
            for batch in batches_of(self._chosen(self._renamed(rows)), _TINY_FILES_ROWS if are_tiny else None):
                check_range(batch, times, "a file")
                done += batch.height
                yield batch
        except (*POLARS_ERRORS, DataflowError):  # Reading a file at a time finds the file, and names it.
            return done, False
        return done, True

    def _rows_of(self, file: ParquetFile) -> Iterator[Output]:
        conversions = self._conversions(self._stored_types(file))
        folders = [pl.lit(value, pl.String).alias(name) for name, value in self._folder_columns(file).items()]

        def query(rows: pl.LazyFrame) -> pl.LazyFrame:
            rows = self._renamed(rows.with_columns(folders) if folders else rows)
            return rows if conversions else self._chosen(rows)

        # Where only folders' columns are wanted, another is read for the number of rows.
        columns = [name for name in self._needed if name in file.schema] or list(file.schema)[:1]
        times, before = self._int96_columns(file), 0
        for batch in file.batches(columns, query, in_slices=self._in_slices(file)):
            check_range(batch, times, file.location)
            yield from self._converted(batch, conversions, file.location, before) if conversions else [batch]
            before += batch.height

    def _stored_types(self, file: ParquetFile) -> dict[str, pl.DataType]:
        """The types of the needed columns in this file. Raises if its columns differ from the first file's."""
        folders = self._folder_columns(file)
        self._source.check_columns(file.location, [*file.schema, *folders], self._first.location, self._needed)
        own = file.types(name for name in self._needed if name not in folders)
        return own | {name: pl.String() for name in self._needed if name in folders}

    def _conversions(self, stored: dict[str, pl.DataType]) -> dict[str, Conversion]:
        return {
            name: Conversion(self._types[name], inferred=declared is None)
            for name, (found, declared) in self._columns.items()
            if stored[found] != self._types[name]
        }

    def _int96_columns(self, file: ParquetFile) -> list[str]:
        return [name for name, (found, _) in self._columns.items() if found in file.int96_columns]

    def _in_slices(self, file: ParquetFile) -> bool:
        """Whether so much of the file is decoded that the memory saved is worth the planning."""
        is_large = file.location.is_local and file.size > _LARGE_FILE_BYTES
        return is_large and self._condition is None and len(self._columns) * 2 > len(file.schema)

    def _folder_columns(self, file: ParquetFile) -> dict[str, str | None]:
        """Spark and Hive keep a column's value only in a folder's name, as in day=2026-01-02."""
        columns: dict[str, str | None] = {}
        for folder in file.location.path.split("/")[:-1]:
            name, equals, value = map(unquote, folder.partition("="))
            if name and equals and folder not in self._spelled_folders and name not in file.schema:
                columns.setdefault(name, None if value == _NULL_FOLDER else value)
        return columns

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

    def _renamed(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """By position, since Polars takes some names for patterns."""
        positions = {name: position for position, name in enumerate(rows.collect_schema())}
        if list(positions) == list(self._columns):
            return rows
        return rows.select(pl.nth(positions[found]).alias(name) for name, (found, _) in self._columns.items())

    def _chosen(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        if self._condition is not None:
            rows = rows.filter(self._condition)
        return rows if len(self.output) == len(self._columns) else rows.select(pl.nth(range(len(self.output))))


def _coalesced(outputs: Iterable[Output]) -> Iterator[Output]:
    """Join the tiny batches that small files and narrow filters give, since each step pays for every batch."""
    held: list[pl.DataFrame] = []
    size = 0.0
    for output in outputs:
        if not isinstance(output, pl.DataFrame):
            yield output
            continue
        held.append(output)
        size += output.estimated_size()
        if size >= _BATCH_BYTES or len(held) >= _MAX_JOINED:
            yield pl.concat(held)
            held, size = [], 0
    if held:
        yield pl.concat(held)
