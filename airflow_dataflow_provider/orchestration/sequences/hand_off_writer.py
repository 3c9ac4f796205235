"""Writes one attempt's rows in the hand-off format, which docs/reference/sequences.md describes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import IO, Any

import polars as pl

from airflow_dataflow_provider.compute.types.nesting import leaves
from airflow_dataflow_provider.connectors.files.storage import Location
from airflow_dataflow_provider.engine import ColumnError, RunContext, Writer, held_bytes
from airflow_dataflow_provider.orchestration.sequences import folders
from airflow_dataflow_provider.orchestration.sequences.hand_off import MANIFEST, VERSION
from airflow_dataflow_provider.orchestration.sequences.shares import Partitioning

_LEAST_FILE_BYTES = 2**20
_FILE_BYTES = 16 * 2**20
_FILES_UNDER_WAY = 2
_GROUP_ROWS = 2**16
_MOST_CHUNKS = 8


class HandOffWriter(Writer):
    """Fills a folder of its own. Nothing reads it until its address is pushed, so there is nothing to publish.

    With the `partitioning` of the next stage, each file holds one share, and each partition fetches only its own.
    """

    def __init__(
        self, folder: Location, schema: pl.Schema, partitioning: Partitioning | None, context: RunContext
    ) -> None:
        if objects := [name for name, dtype in schema.items() if dtype == pl.Object]:
            raise ColumnError(f"column {objects[0]!r} holds Python objects. Give it a Polars type, or drop it.")
        self._folder = folder
        self._schema = schema
        # Parquet has no struct without fields, which is what JSON's {} gives.
        self._fits_parquet = not any(pl.Struct in leaves(dtype) for dtype in schema.values())
        self._context = context
        self._partitioning = _usable(partitioning, schema)
        files_at_once = self._partitioning.partitions if self._partitioning else 1
        self._most_bytes = max(_LEAST_FILE_BYTES, min(_FILE_BYTES * files_at_once, context.batch_bytes))
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0
        self._files: list[Future[dict[str, Any]]] = []
        self._null_columns = list(schema)

    def write(self, batch: pl.DataFrame) -> None:
        if not batch.height:
            return
        self._held.append(batch)
        self._held_bytes += held_bytes(batch)
        if self._held_bytes >= self._most_bytes:
            self._flush()

    def prepare(self) -> None:
        if self._held:
            self._flush()
        manifest = {
            "version": VERSION,
            "columns": self._store("columns", pl.DataFrame(schema=self._schema)),
            "columns_guessed": not self._schema,
            "null_columns": self._null_columns,
            "partitioning": self._partitioning and self._partitioning._asdict(),
            "files": [self._context.result(file) for file in self._files],
        }
        folders.write_json(self._folder / MANIFEST, manifest)

    def abort(self) -> None:
        wait(self._files)
        folders.remove(self._folder)

    def _flush(self) -> None:
        rows = pl.concat(self._held, rechunk=len(self._held) > _MOST_CHUNKS)
        self._held, self._held_bytes = [], 0
        self._null_columns = [name for name in self._null_columns if rows[name].null_count() == rows.height]
        if self._partitioning is None:
            self._add(rows, None)
            return
        numbers = self._partitioning.numbers(rows).to_frame("share").with_row_index()
        shares = numbers.group_by("share").agg("index").sort("share")
        for share, indices in zip(shares["share"], shares["index"], strict=True):
            self._add(rows[indices], share)

    def _add(self, rows: pl.DataFrame, share: int | None) -> None:
        if len(self._files) >= _FILES_UNDER_WAY:
            self._context.result(self._files[-_FILES_UNDER_WAY])
        name = f"{len(self._files):06}"
        self._files.append(self._context.spawn(lambda: self._store(name, rows) | {"share": share}))

    def _store(self, name: str, rows: pl.DataFrame) -> dict[str, Any]:
        fill: Callable[[IO[bytes]], object]
        if self._fits_parquet:
            name += ".parquet"
            fill = partial(rows.write_parquet, compression="snappy", statistics=False, row_group_size=_GROUP_ROWS)
        else:
            name += ".arrow"
            fill = partial(rows.write_ipc, compression="lz4")
        return {"name": name, "rows": rows.height, "crc32": folders.write(self._folder / name, fill)}


def _usable(partitioning: Partitioning | None, schema: pl.Schema) -> Partitioning | None:
    """The partitioning, unless this stage lacks its columns. A parallel stage may add those, or the reader fails."""
    if partitioning is not None and partitioning.by:
        with contextlib.suppress(ColumnError):
            partitioning.check(schema)
            return partitioning
    return None
