"""One output of a running component."""

from __future__ import annotations

from typing import Protocol

import polars as pl

from airflow_dataflow_provider.engine.model.errors import DataflowError
from airflow_dataflow_provider.engine.model.graph import Edge
from airflow_dataflow_provider.engine.model.rejects import ERROR_COLUMNS, as_json
from airflow_dataflow_provider.engine.model.schemas import conformed, describe_difference, untyped
from airflow_dataflow_provider.engine.runtime.compaction import Compactor


class Receiver(Protocol):
    """The far end of a link: a channel, or a map that runs inline."""

    @property
    def wanted(self) -> bool: ...

    def put(self, batch: pl.DataFrame) -> None: ...

    def end(self) -> None: ...


Delivery = tuple[Receiver, pl.DataFrame]


class Outlet:
    """Gives every batch to every receiver, and holds the stream to its first schema.

    An empty batch whose columns or types are not all known fixes no schema: it leaves at the end, if no rows came.
    """

    def __init__(self) -> None:
        self.receivers: dict[Receiver, Edge] = {}
        self.empty = pl.DataFrame()
        """The output's columns, as far as they are known."""
        self.started = False
        self.compact = Compactor()
        self.is_bypassed = False
        """Whether rows have passed it within a fused query."""
        self._shape: tuple[list[str], list[pl.DataType]] = [], []

    def deliveries(self, batch: pl.DataFrame, *, is_provisional: bool = False) -> list[Delivery]:
        if not self.started:
            self.empty = batch.clear() if batch.width else self.empty
            if not batch.height and (is_provisional or not batch.width or untyped(batch.schema)):
                return []
            self.started, self._shape = True, (batch.columns, batch.dtypes)
        elif batch.height == 0:
            return []
        elif (batch.columns, batch.dtypes) != self._shape:
            if difference := describe_difference(self.empty.schema, batch.schema):
                raise DataflowError(
                    f"its columns changed from one batch to the next: {difference}. "
                    "Give every batch the same columns and types."
                )
            batch = conformed(batch, self.empty.schema)
        # The columns are shared, the frame object is not: Polars locks it while it writes to a Python file,
        # and a second thread that touches it then holds the GIL for ever.
        return [(receiver, batch.clone()) for receiver in self.receivers if receiver.wanted]

    def last_deliveries(self) -> list[Delivery]:
        """Every receiver gets at least one batch."""
        return (
            [] if self.started or self.is_bypassed else [(receiver, self.empty.clone()) for receiver in self.receivers]
        )

    def end(self) -> None:
        for receiver in self.receivers:
            receiver.end()


class Narrowing:
    """Passes on error rows in the form that a source's have: `ERROR_COLUMNS`, with the rest as JSON in `_error_raw`."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver

    @property
    def wanted(self) -> bool:
        return self._receiver.wanted

    def put(self, batch: pl.DataFrame) -> None:
        rows = batch.drop(ERROR_COLUMNS, strict=False)
        if rows.width:
            batch = batch.with_columns(as_json(rows).alias("_error_raw")).select(ERROR_COLUMNS)
        self._receiver.put(batch)

    def end(self) -> None:
        self._receiver.end()
