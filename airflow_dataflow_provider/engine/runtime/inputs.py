"""What follows from an input whose columns, or their types, are not known."""

from __future__ import annotations

import polars as pl

from airflow_dataflow_provider.engine.model.columns import ALL_COLUMNS, UNDECLARED
from airflow_dataflow_provider.engine.model.component import INPUT, OUTPUT
from airflow_dataflow_provider.engine.model.errors import ColumnError
from airflow_dataflow_provider.engine.model.graph import Step
from airflow_dataflow_provider.engine.model.schemas import untyped

_COLUMN_FAULTS = (ColumnError, pl.exceptions.PolarsError)
_NAME_FAULTS = (ColumnError, pl.exceptions.ColumnNotFoundError)


class InputColumns:
    """The columns that a component's inputs arrived with.

    An input such as `[]` has none. The component then gets those that it names, with no type, and an output that
    would carry the others has no columns either.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self.arrived: dict[str, pl.DataFrame] = {}
        """Each input that has had a batch, with no rows."""
        self._without_columns: list[str] = []

    @property
    def main(self) -> pl.DataFrame:
        """The main input with no rows."""
        return self.arrived.get(INPUT, pl.DataFrame())

    def received(self, port: str, batch: pl.DataFrame) -> pl.DataFrame:
        """The batch as the component gets it."""
        if port not in self.arrived:
            self.arrived[port] = batch.clear()
            if not batch.width and not batch.height and not self._step.component.unites_inputs:
                self._without_columns.append(port)
        if port not in self._without_columns:
            return batch
        uses = [self._step.column_use(port, output) for output in self._step.component.all_outputs]
        return pl.DataFrame(schema={name: pl.Null for use in uses for name in use.named})

    def sent(self, output: str, batch: pl.DataFrame) -> pl.DataFrame:
        """The batch as this output passes it on."""
        for port in self._without_columns:
            use = self._step.column_use(port, output)
            if not use.is_closed and not batch.height:
                return pl.DataFrame()
            if not use.is_closed and use is not UNDECLARED and len(self._step.component.inputs) > 1:
                raise ColumnError(
                    f"its {port} input has no rows to show its columns, which the other input's rows should get. "
                    "Declare them with schema= at the source, or name them with a Select."
                )
        return batch

    def explains(self, error: Exception) -> bool:
        """Whether code that may read any column raised this for want of a type, or of any columns at all."""
        return isinstance(error, _COLUMN_FAULTS) and any(
            not frame.width or (untyped(frame.schema) and not isinstance(error, _NAME_FAULTS))
            for port, frame in self.arrived.items()
            if self._step.column_use(port, OUTPUT).reads is ALL_COLUMNS
        )

    def advice(self, error: BaseException) -> str:
        names = [name for frame in list(self.arrived.values()) for name in untyped(frame.schema)]
        if names and isinstance(error, pl.exceptions.PolarsError) and not isinstance(error, _NAME_FAULTS):
            return f"The column {names[0]!r} has no value to show its type: declare that at the source, with schema=."
        return ""
