"""Batches set aside, on disk where memory is short."""

from __future__ import annotations

import io
import os
import tempfile
from collections.abc import Callable
from typing import IO, NamedTuple, Self

import polars as pl

from airflow_dataflow_provider.engine.errors import DataflowError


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
        buffer = io.BytesIO()
        batch.write_ipc_stream(buffer, compat_level=pl.CompatLevel.newest())
        page = Page(self._end, buffer.tell(), batch.height)
        if page.offset + page.size <= self._memory:
            self._held[page.offset] = buffer.getvalue()
        else:
            self._spill(buffer.getbuffer())
        self._end += page.size
        return page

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

    def _spill(self, data: memoryview) -> None:
        size = len(data)
        try:
            if self._file is None:
                if self._directory:
                    os.makedirs(self._directory, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=self._directory, buffering=0)  # noqa: SIM115
                self._file_start = self._end
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise DataflowError(
                f"Cannot spill rows to {self._directory or tempfile.gettempdir()}: {error.strerror}. "
                "Free space there, set spill_dir= to a disk with room, or raise memory_limit=."
            ) from error
        self._on_spill(size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
