"""The queues between threads."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

import polars as pl

from airflow_dataflow_provider.engine.model.errors import DataflowError, Halt
from airflow_dataflow_provider.engine.model.rejects import ERROR_COLUMNS
from airflow_dataflow_provider.engine.model.schemas import describe_difference
from airflow_dataflow_provider.engine.runtime.memory import size_of
from airflow_dataflow_provider.engine.runtime.spool import Page, Spool

# Bytes alone are no bound: a filtered batch looks small, yet keeps its parent's text alive.
_MAX_BATCHES = 8


class Monitor:
    """The one condition on which a component blocks, whatever for, so that one call halts it."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.halted = False
        self.starved_by: object = None
        """The empty input, or the wait, that keeps the component from reading its other inputs."""

    def wait(self, ready: Callable[[], object], timeout: float | None = None) -> bool:
        with self.changed:
            is_ready = self.changed.wait_for(lambda: self.halted or ready(), timeout)
            if self.halted:
                raise Halt
            return bool(is_ready)

    def starve(self, cause: object) -> None:
        with self.changed:
            self.starved_by = cause
            self.changed.notify_all()

    def wake(self, *_: object) -> None:
        with self.changed:
            self.changed.notify_all()

    def halt(self) -> None:
        self.halted = True
        self.wake()


class Channel:
    """One input of a component: a FIFO bounded in bytes, with one reader and a writer for each link.

    When full it blocks its writers, unless it has an overflow spool and its reader is starved by something else.
    The reader would then never make room, and a blocked writer might be what it is waiting for.
    """

    def __init__(self, name: str, monitor: Monitor, *, writers: int, capacity: int, overflow: Spool | None) -> None:
        self.wanted = True
        self.guessed = False
        self._name = name
        self._monitor = monitor
        self._writers = writers
        self._capacity = capacity
        self._overflow = overflow
        self._is_union = writers > 1
        self._queue: deque[tuple[pl.DataFrame | Page, int]] = deque()
        self._bytes = 0
        self._schema: pl.Schema | None = None
        self._guess = pl.DataFrame()
        self._sealed = False

    def put(self, batch: pl.DataFrame) -> None:
        # Measuring text takes a pass over it, and a batch that the reader is waiting for takes no room.
        size = 0 if self._monitor.starved_by is self and not self._queue else size_of(batch)
        with self._monitor.changed:
            self._monitor.wait(lambda: self._sealed or self._has_room(size) or self._may_overflow())
            if self._sealed:
                raise Halt
            if not self.wanted:
                return
            batch = self._conform(batch)
            fits = self._overflow is None or self._has_room(size)
            self._queue.append((batch if fits else self._overflow.append(batch), size))  # type: ignore[union-attr]
            self._bytes += size
            self._monitor.wake()

    def end(self, guess: pl.DataFrame | None) -> None:
        """One writer is done. `guess` stands in for the columns of one that never learnt them."""
        with self._monitor.changed:
            self._writers -= 1
            if guess is not None and guess.width > self._guess.width:
                self._guess = guess
            if self._writers == 0 and self._schema is None:
                self.guessed = True
                self._queue.append((self._guess, 0))
            self._monitor.wake()

    def get(self) -> pl.DataFrame | None:
        """The next batch, or None at the end."""
        with self._monitor.changed:
            if not self._is_readable():
                self._monitor.starve(self)
            self._monitor.wait(self._is_readable)
            self._monitor.starve(None)
            if not self._queue:
                return None
            entry, size = self._queue.popleft()
            self._bytes -= size
            if self._overflow is not None:
                entry = self._overflow.read(entry) if isinstance(entry, Page) else entry
                if not self._queue:
                    self._overflow.close()
            assert isinstance(entry, pl.DataFrame)
            return entry

    def close(self) -> None:
        """The reader wants no more, which stops the writers that nothing else needs."""
        with self._monitor.changed:
            self.wanted = False
            self._queue.clear()
            self._bytes = 0
            if self._overflow is not None:
                self._overflow.close()
            self._monitor.wake()

    def seal(self) -> None:
        """Halt the writers, and let the reader finish what is queued."""
        self._sealed = True
        self._monitor.wake()

    def _is_readable(self) -> bool:
        return bool(self._queue) or self._writers == 0 or self._sealed

    def _has_room(self, size: int) -> bool:
        return not self._queue or (len(self._queue) < _MAX_BATCHES and self._bytes + size <= self._capacity)

    def _may_overflow(self) -> bool:
        return self._overflow is not None and self._monitor.starved_by not in (None, self)

    def _conform(self, batch: pl.DataFrame) -> pl.DataFrame:
        if self._schema is None:
            self._schema = batch.schema
        elif self._is_union and batch.schema != self._schema:
            if difference := describe_difference(self._schema, batch.schema):
                fix = (
                    "Give each .errors its own destination, or put a Select([*ERROR_COLUMNS, key]) after each."
                    if ERROR_COLUMNS[0] in batch.columns
                    else "Make them agree with Select, Rename or DataConversion."
                )
                raise DataflowError(f"its rows differ from the others linked into {self._name}: {difference}. {fix}")
            return batch.select(pl.selectors.by_name(self._schema.names()))
        return batch
