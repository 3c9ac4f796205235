from __future__ import annotations

from typing import Any

import polars as pl

from airflow_dataflow_provider.engine import DataflowError, Destination, RunContext, Writer


class MemoryDestination(Destination):
    """Keeps its rows in memory, as `.frame` (Polars) and `.rows` (dicts). `memory_limit` does not cover them.

    They are there from when it completes, for its `on_completion` and for what waits on it. A run that then fails
    takes them back.

    Example:
        >>> kept = MemoryDestination()
        >>> _ = Dataflow(MemorySource([{"id": 1}, {"id": 2}]) >> kept).run()
        >>> kept.rows
        [{'id': 1}, {'id': 2}]
    """

    transactional = False
    _frame: pl.DataFrame | None = None

    @property
    def frame(self) -> pl.DataFrame:
        if self._frame is None:
            raise DataflowError(f"{self} has no rows yet: no run of its flow has succeeded.")
        return self._frame

    @property
    def rows(self) -> list[dict[str, Any]]:
        return self.frame.to_dicts()

    def open(self, schema: pl.Schema, context: RunContext) -> Writer:
        return _Collect(self)


class _Collect(Writer):
    def __init__(self, destination: MemoryDestination) -> None:
        self._destination = destination
        self._previous = destination._frame
        self._batches: list[pl.DataFrame] = []

    def write(self, batch: pl.DataFrame) -> None:
        self._batches.append(batch)

    def prepare(self) -> None:
        self._destination._frame = pl.concat(self._batches, rechunk=False)

    def abort(self) -> None:
        self._destination._frame = self._previous
