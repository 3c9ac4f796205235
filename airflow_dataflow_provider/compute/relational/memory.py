"""How many bytes a component may hold."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl

from airflow_dataflow_provider.engine import RunContext, size_of

# Spilled rows are read back in chunks of at least this, or a tiny limit would cut them up without end.
MIN_REREAD_BYTES = 2**20
_MIN_PAGES = 4
_MIN_PAGE_BYTES = 2**18
_MIN_COLUMN_BYTES = 2**13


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


def rows_in(size: int, *frames: pl.DataFrame) -> int:
    """How many rows fit in `size` bytes, where each is a row of every one of `frames`. At least one."""
    row_bytes = sum(size_of(frame) // max(frame.height, 1) for frame in frames)
    return max(1, size // max(row_bytes, 1))
