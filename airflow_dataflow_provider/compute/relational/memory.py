"""How many bytes a component may hold, and how many its batches keep alive."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl

from airflow_dataflow_provider.engine import RunContext, size_of

# Spilled rows are read back in chunks of at least this, or a tiny limit would cut them up without end.
MIN_REREAD_BYTES = 2**20
_MIN_PAGES = 4
_MIN_PAGE_BYTES = 2**18
_MIN_COLUMN_BYTES = 2**13
_MAX_BLOAT = 1.5
_COLUMN_OVERHEAD_BYTES = 256


@dataclass(frozen=True)
class MemoryBudget:
    """How much a component may hold. `depth` is how many times the rows at hand have been spilled."""

    context: RunContext
    depth: int = 0

    @property
    def chunk_bytes(self) -> int:
        """The size of the rows to work on at once. The rest is for a copy of them, a hash table and the result."""
        return max(self.context.memory_budget // 4, MIN_REREAD_BYTES if self.depth else 1)

    @property
    def batch_bytes(self) -> int:
        return max(self.context.batch_bytes, MIN_REREAD_BYTES)

    def deeper(self) -> MemoryBudget:
        return replace(self, depth=self.depth + 1)

    def batch_rows(self, *frames: pl.DataFrame) -> int:
        """How many rows like these make a batch."""
        return min(self.context.batch_rows, rows_in(self.batch_bytes, *frames))

    def pages_per_chunk(self, columns: int, most: int) -> int:
        """How many pages a chunk can be cut into, up to `most`, while each is still worth a write."""
        affordable = self.chunk_bytes // max(_MIN_PAGE_BYTES, columns * _MIN_COLUMN_BYTES)
        return max(_MIN_PAGES, min(affordable, most))


def held_bytes(batch: pl.DataFrame) -> int:
    """What it costs to hold a batch. With many small ones, the objects behind their columns add up."""
    return size_of(batch) + batch.width * _COLUMN_OVERHEAD_BYTES


def rows_in(size: int, *frames: pl.DataFrame) -> int:
    """How many rows fit in `size` bytes, where each is a row of every one of `frames`. At least one."""
    row_bytes = sum(size_of(frame) // max(frame.height, 1) for frame in frames)
    return max(1, size // max(row_bytes, 1))


class TextGuard:
    """Filtered or sliced text keeps all its parent's buffers alive, which its size does not show.

    The batches that it admits may keep `allowance` bytes alive in that way. After that, their text is copied.
    """

    def __init__(self, allowance: float) -> None:
        self._allowance = allowance
        self._alive: set[int] = set()

    def admit(self, batch: pl.DataFrame) -> pl.DataFrame:
        texts = [name for name, dtype in batch.schema.items() if _has_text(dtype)]
        copies = [_copied(batch[name]) for name in texts if not self._may_stay(batch[name])]
        return batch.with_columns(copies) if copies else batch

    def _may_stay(self, column: pl.Series) -> bool:
        try:
            buffers = column.to_arrow(compat_level=pl.CompatLevel.newest()).buffers()
        except ValueError:  # It is nested with a type that Arrow lacks.
            return False
        sizes = {buffer.address: buffer.size for buffer in buffers if buffer is not None}
        if sum(sizes.values()) <= _MAX_BLOAT * size_of(column.to_frame()):
            return True
        added = sum(size for address, size in sizes.items() if address not in self._alive)
        if added > self._allowance:
            return False
        self._allowance -= added
        self._alive.update(sizes)
        return True


def detach(batch: pl.DataFrame) -> pl.DataFrame:
    """A copy that shares no memory with it."""
    return pl.read_ipc_stream(batch.write_ipc_stream(None, compat_level=pl.CompatLevel.newest()).getvalue())


def _copied(column: pl.Series) -> pl.Series:
    """Appending to text copies it, ten times as fast as `detach`."""
    return column + "" if column.dtype == pl.String else detach(column.to_frame()).to_series()


def _has_text(dtype: object) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_has_text(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List | pl.Array):
        return _has_text(dtype.inner)
    return isinstance(dtype, pl.String | pl.Binary)
