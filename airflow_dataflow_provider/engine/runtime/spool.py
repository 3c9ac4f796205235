"""Batches set aside, on disk where memory is short."""

from __future__ import annotations

import io
import os
import tempfile
from collections.abc import Callable
from typing import IO, NamedTuple, Self

import polars as pl

from airflow_dataflow_provider.engine.model.errors import DataflowError
from airflow_dataflow_provider.engine.runtime.compaction import write_compactly
from airflow_dataflow_provider.engine.runtime.memory import size_of


class Page(NamedTuple):
    """Where one batch lies in a spool."""

    offset: int
    size: int
    rows: int


class Spool:
    """Stores batches as Arrow IPC: the first `memory` bytes in memory, the rest in one file.

    The file has no name. So no other user can open it, and the system removes it however the process ends.
    One thread appends; any may read.
    """

    def __init__(self, directory: str | None, memory: int, on_spill: Callable[[int], None]) -> None:
        self._directory = directory
        self._memory = memory
        self._on_spill = on_spill
        self._held: dict[int, bytes] = {}
        self._file: IO[bytes] | None = None
        self._file_start = 0
        self._end = 0

    def append(self, batch: pl.DataFrame) -> Page:
        if pl.Object in batch.dtypes:  # Only their addresses would be written.
            names = [name for name, dtype in batch.schema.items() if dtype == pl.Object]
            raise DataflowError(f"The column {names[0]!r} holds Python objects, which cannot spill. Give it a type.")
        if self._file is None and self._end + size_of(batch) < self._memory:
            buffer = io.BytesIO()
            size = _write(batch, buffer)
            self._held[self._end] = buffer.getvalue()
        else:
            size = self._spill(batch)
        self._end += size
        return Page(self._end - size, size, batch.height)

    def read(self, page: Page) -> pl.DataFrame:
        data = self._held.get(page.offset)
        if data is None:
            assert self._file is not None
            data = os.pread(self._file.fileno(), page.size, page.offset - self._file_start)
        return pl.read_ipc_stream(data)

    def close(self) -> None:
        """Drop every page. The spool can be filled again."""
        if self._file is not None:
            self._file.close()
        self._held, self._file, self._end = {}, None, 0

    def _spill(self, batch: pl.DataFrame) -> int:
        try:
            if self._file is None:
                if self._directory:
                    os.makedirs(self._directory, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=self._directory, buffering=0)  # noqa: SIM115
                self._file_start = self._end
            size = _write(batch, self._file)
        except OSError as error:
            raise DataflowError(
                f"Cannot spill rows to {self._directory or tempfile.gettempdir()}: {error.strerror or error}. "
                "Free space there, set spill_dir= to a disk with room, or raise memory_limit=."
            ) from error
        self._on_spill(size)
        return size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _write(batch: pl.DataFrame, file: IO[bytes]) -> int:
    start = file.tell()
    write_compactly(batch, file)
    return file.tell() - start
