"""What all sources of files share."""

from __future__ import annotations

import abc
import copy
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, Unpack

import polars as pl

from airflow_dataflow_provider.components.destinations.file import files_written
from airflow_dataflow_provider.compute.python import declared_types
from airflow_dataflow_provider.compute.types import match_names
from airflow_dataflow_provider.compute.types.names import folded
from airflow_dataflow_provider.connectors.files.storage import (
    InputFiles,
    Location,
    PathLike,
    locate,
    note_read,
    path_text,
)
from airflow_dataflow_provider.engine import (
    Component,
    DataflowError,
    InvalidFlow,
    Output,
    RunContext,
    Source,
    SourceOptions,
)


class FileSourceOptions(SourceOptions, total=False):
    conn_id: str | None
    schema: Mapping[str, Any] | None
    columns: Sequence[str] | None


class Column(NamedTuple):
    name_in_file: str
    declared: pl.DataType | None


class FileSource(Source):
    """Reads a file, a glob, or a list of them, from a local disk or an object store. Define `read_files`."""

    rejects = True
    template_fields: Sequence[str] = ("path", "conn_id", "columns")

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        *,
        conn_id: str | None = None,
        schema: Mapping[str, Any] | None = None,
        columns: Sequence[str] | None = None,
        **options: Unpack[SourceOptions],
    ) -> None:
        super().__init__(**options)
        if isinstance(columns, str) and "{{" not in columns:
            columns = [columns]
        if isinstance(columns, list | tuple) and (not columns or len(set(map(str, columns))) < len(columns)):
            raise InvalidFlow(f"{self}: columns lists one or more names, each once.")
        self.path = [path_text(each) for each in path] if isinstance(path, list | tuple) else path_text(path)
        self.conn_id = conn_id
        self.schema = declared_types(schema, self)
        self.columns = columns
        self._share = (0, 1)
        self._later: Sequence[Component] = ()

    @abc.abstractmethod
    def read_files(self, files: Sequence[Location], own: Iterable[Location], context: RunContext) -> Iterable[Output]:
        """Yield the rows of `own`, which may be none, with columns and types that depend on `files` alone.

        `files` is all that the path names, and is never empty. `own` is this source's share of them, in order.
        """

    def read(self, context: RunContext) -> Iterable[Output]:
        several = isinstance(self.path, Sequence) and not isinstance(self.path, str)
        patterns = [locate(path, self.conn_id, context) for path in (self.path if several else [self.path])]
        inputs = InputFiles(patterns, lambda: files_written(context, self._later), context)
        files = list(inputs.versions)
        if not files:
            raise DataflowError("its list of paths is empty. Give it a file to read.")
        index, count = self._share
        own = files if count == 1 else [file for file in files if _path_number(file) % count == index]
        note_read({file: inputs.versions[file] for file in own}, context)
        with inputs.unchanged(own):
            yield from self.read_files(files, _reported(own, context), context)

    def share(self, index: int, count: int) -> Self:
        shared = copy.copy(self)
        shared._share = (index, count)
        return shared

    def leaving_out(self, destinations: Sequence[Component]) -> Self:
        """A copy whose globs also leave out what these destinations of later stages write."""
        source = copy.copy(self)
        source._later = destinations
        return source

    def choose_columns(self, names: Sequence[str], file: object, wanted: Any = None) -> dict[str, Column]:
        """The `wanted` columns of a file, by default the output's. One that the user named keeps that spelling."""
        wanted = self.columns if wanted is None else wanted
        declared = {found: name for name, found in match_names(self.schema, names, str(file)).items()}
        if wanted is None:
            chosen = {declared.get(name, name): name for name in names}
        else:
            chosen = match_names([wanted] if isinstance(wanted, str) else wanted, names, str(file))
        return {
            name: Column(found, self.schema[declared[found]] if found in declared else None)
            for name, found in chosen.items()
        }

    def match_columns(
        self, file: Location, names: Sequence[str], first: Location, expected: Sequence[str]
    ) -> list[str]:
        """Like `check_columns`, despite case and outer spaces. Returns this file's name for each expected column."""
        exact = set(names)
        similar = {folded(name): name for name in sorted(exact.difference(expected))}
        found = [name if name in exact else similar.pop(folded(name), name) for name in expected]
        self.check_columns(file, names, first, found)
        return found

    def check_columns(self, file: Location, names: Collection[str], first: Location, expected: Collection[str]) -> None:
        """Refuse a file that lacks one of the `expected` columns of the first, or has one that would be lost."""
        found, wanted = set(names), set(expected)
        if missing := [name for name in expected if name not in found]:
            raise DataflowError(
                f"{file} has no column {missing[0]!r}, which {first} has. "
                "Name the columns that all files have in columns=, or read the files with separate sources."
            )
        if self.columns is None and (extra := [name for name in names if name not in wanted]):
            raise DataflowError(
                f"{file} has a column {extra[0]!r}, which {first} lacks. "
                "Name the columns to read in columns=, or read the files with separate sources."
            )


def _path_number(file: Location) -> int:
    """A number from the path alone, so that a file keeps its share when others arrive.

    Unlike a hash, it spreads numbered files evenly. Base 11 does so for numbers that go up in tens, too.
    """
    return sum(
        int(part, 11) if part.isdigit() else sum(part) for part in re.findall(rb"\d+|\D+", os.fsencode(file.path))
    )


def _reported(files: Iterable[Location], context: RunContext) -> Iterator[Location]:
    for file in files:
        context.check()
        context.environment.asset_used(file.uri, written=False)
        yield file
