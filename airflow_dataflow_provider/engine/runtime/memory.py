"""How a run's `memory_limit` is shared out."""

from __future__ import annotations

import threading

import polars as pl

_STRING_VIEW_BYTES = 16
_MAX_CHANNEL_BYTES = 32 * 2**20


def size_of(batch: pl.DataFrame) -> int:
    """The bytes of a batch's own rows. Text that was filtered or sliced can keep more alive: its parent's buffers."""
    text_columns = len([dtype for dtype in batch.dtypes if isinstance(dtype, (pl.String, pl.Binary))])
    return int(batch.estimated_size()) + text_columns * batch.height * _STRING_VIEW_BYTES


class Memory:
    """Channels get up to a quarter. Components that cannot spill reserve what they need; the others share the rest."""

    def __init__(self, limit: int, *, channels: int, holders: int) -> None:
        self.limit = limit
        self.batch_bytes = max(limit // 16, 1)
        self.channel_bytes = min(limit // 4 // max(channels, 1), _MAX_CHANNEL_BYTES)
        self._free = limit - self.channel_bytes * channels
        self._holders = max(holders, 1)
        self._lock = threading.Lock()

    @property
    def share(self) -> int:
        return max(self._free, self.limit // 8) // self._holders

    def reserve(self, count: int) -> bool:
        with self._lock:
            if count > self._free:
                return False
            self._free -= count
            return True

    def release(self, count: int) -> None:
        with self._lock:
            self._free += count
