"""Reads the rows that a stage stored, in the format that docs/reference/sequences.md describes."""

from __future__ import annotations

import functools
import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import polars as pl

from airflow_dataflow_provider.compute.relational import columns_of
from airflow_dataflow_provider.connectors.files.storage import Location
from airflow_dataflow_provider.engine import DataflowError, RunContext, united
from airflow_dataflow_provider.orchestration.sequences import folders
from airflow_dataflow_provider.orchestration.sequences.shares import Share

T = TypeVar("T")

VERSION = 1
MANIFEST = "manifest.json"
_FILES_AHEAD = 1


class _Part(NamedTuple):
    """What one task of the stage wrote."""

    folder: Location
    manifest: dict[str, Any]
    schema: pl.Schema


class _File(NamedTuple):
    part: _Part
    entry: dict[str, Any]
    wanted: slice | Share = slice(None)


class HandOff:
    """A stage's rows: one folder for each of its partitions, read in their order."""

    def __init__(self, stage: str, staging: Location, addresses: Sequence[str], context: RunContext) -> None:
        self.stage = stage
        self._staging = staging
        self._context = context
        self._parts = [self._open(staging / address) for address in addresses]
        self.schema = self._common_schema()

    def batches(self, share: Share | None = None, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """An empty batch, then the rows. The next file is fetched while one is worked on."""
        empty = pl.DataFrame(schema=self.schema)
        if not self.schema:
            yield empty
            return
        if share is not None:
            share.of.check(self.schema)
        empty = empty if columns is None else columns_of(empty, columns)
        yield empty
        loading: deque[Future[pl.DataFrame]] = deque()
        for file in self._files(share):
            loading.append(self._context.spawn(functools.partial(self._load, file, empty)))
            if len(loading) > _FILES_AHEAD:
                yield self._context.result(loading.popleft())
        while loading:
            yield self._context.result(loading.popleft())

    def _files(self, share: Share | None) -> Iterator[_File]:
        files = [_File(part, entry) for part in self._parts for entry in part.manifest["files"]]
        if share is None:
            yield from files
        elif share.of.by:
            presorted = {"partitions": share.of.partitions, "by": list(share.of.by)}
            for file in files:
                if file.part.manifest["partitioning"] != presorted:
                    yield file._replace(wanted=share)
                elif file.entry["share"] == share.number:
                    yield file
        else:
            total = sum(file.entry["rows"] for file in files)
            start, end = (total * number // share.of.partitions for number in (share.number, share.number + 1))
            for file in files:
                if start < file.entry["rows"] and end > 0:
                    yield file._replace(wanted=slice(max(start, 0), end))
                start, end = start - file.entry["rows"], end - file.entry["rows"]

    def _load(self, file: _File, like: pl.DataFrame) -> pl.DataFrame:
        schema = like.schema
        stored = [name for name, dtype in schema.items() if file.part.schema[name] == dtype]
        rows = self._frame(file.part.folder, file.entry, stored if 0 < len(stored) < len(file.part.schema) else None)
        if rows.schema != schema:
            rows = pl.DataFrame([rows[name] if name in stored else like[name].clear(rows.height) for name in schema])
        return file.wanted.rows(rows) if isinstance(file.wanted, Share) else rows[file.wanted]

    def _open(self, folder: Location) -> _Part:
        try:
            manifest = json.loads(self._get(folders.read, folder / MANIFEST))
        except ValueError as error:
            raise self._damaged(folder / MANIFEST) from error
        if manifest["version"] != VERSION:
            raise DataflowError(
                f"the hand-off of {self.stage} has format version {manifest['version']}, and this worker reads "
                f"version {VERSION}. Install the same airflow-dataflow-provider on every worker."
            )
        schema = self._frame(folder, manifest["columns"]).schema
        return _Part(folder, manifest, pl.Schema() if manifest["columns_guessed"] else schema)

    def _frame(self, folder: Location, entry: dict[str, Any], columns: list[str] | None = None) -> pl.DataFrame:
        file = folder / entry["name"]
        source, checksum = self._get(folders.fetch, file)
        if checksum != entry["crc32"]:
            raise self._damaged(file)
        scan: Any = pl.scan_parquet if file.name.endswith(".parquet") else pl.scan_ipc
        rows: pl.LazyFrame = scan(source, glob=False, hive_partitioning=False)
        return (rows if columns is None else rows.select(pl.selectors.by_name(columns))).collect()

    def _get(self, read: Callable[[Location], T], file: Location) -> T:
        try:
            return read(file)
        except FileNotFoundError as error:
            raise DataflowError(
                f"the hand-off of {self.stage} is missing from staging ({self._staging}): there is no {file}. "
                f"Clear {self.stage} to write it again. If it has not expired, check that every worker sees the same "
                "staging=."
            ) from error

    def _damaged(self, file: Location) -> DataflowError:
        return DataflowError(
            f"the hand-off of {self.stage} is damaged in staging: {file}. Clear {self.stage} to write it again."
        )

    def _common_schema(self) -> pl.Schema:
        """A partition with no rows, or with no value in a column, could not infer the type: the others decide."""
        filled = {number: part for number, part in enumerate(self._parts) if part.manifest["files"]}
        if not filled:
            return functools.reduce(united, (part.schema for part in self._parts))
        (first_number, first), *_ = filled.items()
        types: dict[str, tuple[int, pl.DataType]] = {}
        for number, part in filled.items():
            if odd := sorted(part.schema.keys() ^ first.schema.keys()):
                raise self._disagree(f"only one of {first_number} and {number} has a column {odd[0]!r}")
            for name in part.schema.keys() - part.manifest["null_columns"]:
                other, dtype = types.setdefault(name, (number, part.schema[name]))
                if dtype != part.schema[name]:
                    raise self._disagree(f"column {name!r} is {dtype} in {other} but {part.schema[name]} in {number}")
        return pl.Schema({name: types[name][1] if name in types else dtype for name, dtype in first.schema.items()})

    def _disagree(self, fault: str) -> DataflowError:
        return DataflowError(
            f"the partitions of {self.stage} disagree: {fault}. Declare the columns in that stage with schema=."
        )
