"""One output of a running component."""

from __future__ import annotations

import functools
from typing import Protocol

import polars as pl

from airflow_dataflow_provider.engine.model.errors import DataflowError
from airflow_dataflow_provider.engine.model.schemas import describe_difference


class Receiver(Protocol):
    """The far end of a link: a channel, or a map that runs inline."""

    @property
    def wanted(self) -> bool: ...

    def put(self, batch: pl.DataFrame) -> None: ...

    def end(self, guess: pl.DataFrame | None) -> None: ...


Delivery = tuple[Receiver, pl.DataFrame]


class Outlet:
    """Gives every batch to every receiver, and holds the stream to its first schema."""

    def __init__(self) -> None:
        self.receivers: list[Receiver] = []
        self.guess: pl.DataFrame | None = None
        self._first: pl.DataFrame | None = None

    @property
    def started(self) -> bool:
        return self._first is not None

    @functools.cached_property
    def _shape(self) -> tuple[list[str], list[pl.DataType]]:
        assert self._first is not None
        return self._first.columns, self._first.dtypes

    def deliveries(self, batch: pl.DataFrame) -> list[Delivery]:
        if self._first is None:
            self._first = batch.clear()
        elif batch.height == 0:
            return []
        elif (batch.columns, batch.dtypes) != self._shape:
            if difference := describe_difference(self._first.schema, batch.schema):
                raise DataflowError(
                    f"its columns changed from one batch to the next: {difference}. "
                    "Give every batch the same columns and types."
                )
            batch = batch.select(pl.selectors.by_name(self._first.columns))
        # The columns are shared, the frame object is not: Polars locks it while it writes to a Python file,
        # and a second thread that touches it then holds the GIL for ever.
        return [(receiver, batch.clone()) for receiver in self.receivers if receiver.wanted]

    def end(self, input_columns: pl.DataFrame) -> None:
        for receiver in self.receivers:
            if self.started:
                receiver.end(None)
            else:
                receiver.end((input_columns if self.guess is None else self.guess).clone())
