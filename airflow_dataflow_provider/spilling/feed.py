"""Batches gathered into chunks whose real size is known."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.engine import size_of

_COLUMN_OVERHEAD_BYTES = 256
_MOST_BLOAT = 1.5
_SPARE_TEXT_BYTES = 2**16


class Feed:
    """A stream of at least one batch, to be taken a chunk at a time."""

    def __init__(self, batches: Iterable[pl.DataFrame]) -> None:
        self._batches = iter(batches)
        self._returned: pl.DataFrame | None = next(self._batches)
        self.empty = self._returned.clear()
        """The stream's columns, with no rows."""
        self.ended = False
        """Whether all is taken."""

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self

    def __next__(self) -> pl.DataFrame:
        batch, self._returned = self._returned, None
        return next(self._batches) if batch is None else batch

    def take(self, size: float, rows: float = math.inf) -> pl.DataFrame:
        """The next batches as one frame, until they reach `size` bytes or `rows` rows."""
        taken: list[pl.DataFrame] = []
        for batch in self:
            if batch.height:
                if taken:
                    taken[-1] = compact(taken[-1])
                taken.append(batch)
                size -= size_of(batch) + batch.width * _COLUMN_OVERHEAD_BYTES
                rows -= batch.height
                if size <= 0 or rows <= 0:
                    break
        else:
            self.ended = True
        return pl.concat(taken, rechunk=False) if taken else self.empty

    def take_all(self, size: float, rows: float = math.inf) -> pl.DataFrame | None:
        """All that is left, if it fits in `size` bytes and `rows` rows. If not, nothing is taken."""
        chunk = self.take(size, rows)
        if self.ended:
            return chunk
        self._returned = chunk
        return None

    def chunks(self, size: float, rows: float = math.inf) -> Iterator[pl.DataFrame]:
        while not self.ended:
            yield self.take(size, rows)


def compact(batch: pl.DataFrame) -> pl.DataFrame:
    """The same rows, holding no text but their own: filtered or cut text keeps its parent's buffers alive."""
    bloated = {column.name: column for column in batch if _has_text(column.dtype) and _is_bloated(column)}
    return batch.with_columns(detach(pl.DataFrame(bloated)).get_columns()) if bloated else batch


def detach(batch: pl.DataFrame) -> pl.DataFrame:
    """A copy that shares no memory with it."""
    return pl.read_ipc_stream(batch.write_ipc_stream(None, compat_level=pl.CompatLevel.newest()).getvalue())


def _has_text(dtype: object) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_has_text(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List | pl.Array):
        return _has_text(dtype.inner)
    return isinstance(dtype, pl.String | pl.Binary)


def _is_bloated(column: pl.Series) -> bool:
    if column.dtype.is_nested():  # Arrow, which can tell, lacks some of the types that these may hold.
        return True
    alive = column.to_arrow(compat_level=pl.CompatLevel.newest()).get_total_buffer_size()
    return bool(alive > _MOST_BLOAT * size_of(column.to_frame()) + _SPARE_TEXT_BYTES)
