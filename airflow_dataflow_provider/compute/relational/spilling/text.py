"""Text that was filtered or cut keeps all of its parent's buffers alive, which its size does not show."""

from __future__ import annotations

import polars as pl

from airflow_dataflow_provider.engine import size_of

_MOST_BLOAT = 1.5


class TextGuard:
    """Lets the batches that someone holds keep `allowance` bytes of buffers alive, and then copies their text out."""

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
        if sum(sizes.values()) <= _MOST_BLOAT * size_of(column.to_frame()):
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
    """Adding to plain text writes it out anew, ten times as fast as `detach`."""
    return column + "" if column.dtype == pl.String else detach(column.to_frame()).to_series()


def _has_text(dtype: object) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_has_text(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.List | pl.Array):
        return _has_text(dtype.inner)
    return isinstance(dtype, pl.String | pl.Binary)
