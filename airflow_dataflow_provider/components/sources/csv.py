from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Unpack

import polars as pl

from airflow_dataflow_provider.components.sources.file import FileSource, FileSourceOptions
from airflow_dataflow_provider.compute.types import ParseOptions, as_dtype, match_names
from airflow_dataflow_provider.connectors.files.csv.dialect import checked_encoding
from airflow_dataflow_provider.connectors.files.csv.layout import LayoutOptions
from airflow_dataflow_provider.connectors.files.storage import Location, PathLike
from airflow_dataflow_provider.engine import InvalidFlow, Output, RunContext

if TYPE_CHECKING:
    from airflow_dataflow_provider.connectors.files.csv.blocks import Block


class CsvSource(FileSource):
    """Streams CSV files. It finds the delimiter and the header, and infers a type only where nothing is lost.

    `00123`, `1E5` and `NA` stay text. A malformed record, or a value that does not fit its column's type, is rejected.

    Args:
        path: A file, a glob or a list of them, local or in an object store. Files that end in `.gz` are unpacked.
        conn_id: The Airflow connection to the object store.
        schema: Types for all columns or some. Names match the header despite case and outer spaces.
        columns: The columns to read, in this order. By default, all.
        delimiter: The character between fields. By default a comma, semicolon, tab or `|`, whichever the file uses.
        quote: The character around fields, or None if quotes are plain text.
        encoding: A Python codec, such as `"cp1252"`.
        header: False if the file has none, or else the names for such a file's columns.
        skip_rows: How many lines come before the header. By default, title rows are found and skipped.
        null_values: Texts that mean null, such as `["NA"]`. An empty field always does.
        date_format: A strftime format, such as `"%d/%m/%Y"`, or a list of them. ISO 8601 needs none.
        decimal_comma: Whether `1,5` is one and a half. By default it is, in a file separated by semicolons.
        thousands: The mark between groups of digits.
        keep_blank_rows: Whether a record of only delimiters is a row of nulls. By default it is skipped, except in a
            file of one column, where an empty line is how a null is written.

    Ports:
        errors: The rejected records, each with its file, number and text.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("stock.csv").write_text("Stock report\\n\\nzip;price\\n00123;1,50\\n04567;2,75\\n")
        >>> stock = CsvSource("stock.csv")
        >>> rows = stock >> MemoryDestination()
        >>> _ = Dataflow(stock).run()
        >>> show(rows)
        | zip   | price |
        |-------|-------|
        | 00123 | 1.5   |
        | 04567 | 2.75  |
    """

    template_fields: Sequence[str] = (
        *FileSource.template_fields,
        *("delimiter", "encoding", "header", "skip_rows", "null_values", "date_format", "thousands"),
    )

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        *,
        delimiter: str | None = None,
        quote: str | None = '"',
        encoding: str = "utf-8",
        header: bool | Sequence[str] = True,
        skip_rows: int | None = None,
        null_values: str | Sequence[str] | None = None,
        date_format: str | Sequence[str] | None = None,
        decimal_comma: bool | None = None,
        thousands: str | None = None,
        keep_blank_rows: bool | None = None,
        **options: Unpack[FileSourceOptions],
    ) -> None:
        super().__init__(path, **options)
        self.delimiter = delimiter
        self.quote = quote
        self.encoding = encoding
        self.header = header
        self.skip_rows = skip_rows
        self.null_values = null_values
        self.date_format = date_format
        self.decimal_comma = decimal_comma
        self.thousands = thousands
        self.keep_blank_rows = keep_blank_rows

    def read_files(self, files: Sequence[Location], own: Iterable[Location], context: RunContext) -> Iterator[Output]:
        # These import numpy, which building a flow should not wait for.
        from airflow_dataflow_provider.connectors.files.csv.blocks import Cutter
        from airflow_dataflow_provider.connectors.files.csv.reader import CsvReader

        options = ParseOptions.of(self.null_values, self.date_format, self.decimal_comma, self.thousands)
        new_cutter = functools.partial(Cutter, self._layout_options(), allow_empty=bool(self.schema))
        cutter, reads_all = new_cutter(), self._share == (0, 1)
        with contextlib.closing(cutter.blocks(own)) as blocks:
            sampled = blocks if reads_all else new_cutter().blocks(files)
            first = next(sampled, None)
            if first is None:
                yield pl.DataFrame(
                    schema={name: as_dtype(self.schema.get(name, str)) for name in self.columns or self.schema}
                )
                return
            declared = {
                name: dtype for name, (_, dtype) in self.choose_columns(first.layout.names, first.files[0]).items()
            }
            reader = CsvReader(self._chooser(first, list(declared)), keep_blanks=self.keep_blank_rows)
            sample = reader.sample(itertools.chain([first], sampled))
            text = pl.concat([fields.frame for _, fields in sample])
            options = dataclasses.replace(options, comma_is_likely=first.layout.dialect.delimiter == ";")
            last = [] if self.columns else list(declared)[len(declared) - first.layout.unnamed :]
            columns = reader.settle(text, declared, options, [name for name in last if declared[name] is None])
            if text.is_empty():
                yield columns.with_columns(
                    pl.Series(name, dtype=pl.Null) for name in columns.columns if declared[name] is None
                )
            else:
                yield columns
            yield from reader.read(sample if reads_all else [], blocks, context)
        if cutter.titles or reader.blanks:
            context.log.info("%s skipped %d title rows and %d blank rows", context.name, cutter.titles, reader.blanks)

    def _chooser(self, first: Block, output: list[str]) -> Callable[[Block], dict[str, str]]:
        """Finds the output's columns in each block, by name."""
        known: dict[tuple[str, ...], dict[str, str]] = {}

        def choose(block: Block) -> dict[str, str]:
            names, file = block.layout.names, block.files[0]
            if names not in known:
                if self.columns is None:
                    self.check_columns(file, _folded(names), first.files[0], _folded(first.layout.names))
                known[names] = match_names(output, names, str(file))
            return known[names]

        return choose

    def _layout_options(self) -> LayoutOptions:
        header, skip_rows = self.header, self.skip_rows
        if not isinstance(header, bool) and not (isinstance(header, list | tuple) and header):
            raise InvalidFlow(f"header is True, False or a list of names, not {header!r}. For titles, see skip_rows=.")
        if skip_rows is not None and not str(skip_rows).isdecimal():
            raise InvalidFlow(f"skip_rows is a number of lines, 0 or more, not {skip_rows!r}.")
        skip_rows = None if skip_rows is None else int(skip_rows)
        return LayoutOptions(
            self.delimiter, self.quote, checked_encoding(self.encoding), header, skip_rows, list(self.schema)
        )


def _folded(names: Iterable[str]) -> list[str]:
    return [name.casefold() for name in names]
