"""What all destinations that load a table share. A DAG's parse imports this, so it imports no more than the engine."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from airflow_dataflow_provider.engine import Commit, Destination, InvalidFlow, RunContext, Step, Writer

if TYPE_CHECKING:
    from airflow_dataflow_provider.connectors.sql.modes import Mode


@dataclass
class Between:
    """A range for `where=`: from `low`, and up to but not including `high`, as Airflow's data intervals are.

    Args:
        low: The first value in the range.
        high: The first value past it.
        closed: "both" takes `high` in too, as SQL's `BETWEEN` does.
    """

    low: Any
    high: Any
    closed: Literal["left", "both"] = "left"

    template_fields = ("low", "high")

    def __post_init__(self) -> None:
        if self.closed not in ("left", "both"):
            raise InvalidFlow(f'Between takes closed="left" or "both", not {self.closed!r}.')


class TableDestination(Destination):
    """The settings of a load. A subclass takes them as arguments, and chooses the mode."""

    rejects = True
    keeps_ledger = True

    conn_id: str
    table: str
    mode: str
    keys: Sequence[str] = ()
    where: Mapping[str, Any] | None = None
    create = allow_empty = cascade = keep_identity = False

    @abc.abstractmethod
    def mode_class(self) -> type[Mode]: ...

    @property
    def database(self) -> str:
        return str(self.conn_id)

    def open(self, schema: pl.Schema, context: RunContext) -> Writer:
        from airflow_dataflow_provider.connectors.sql.writer import TableWriter

        return TableWriter(self, schema, context)

    def earlier_commits(self, name: str, context: RunContext) -> Iterable[Commit]:
        from airflow_dataflow_provider.connectors.sql.ledger.history import History

        return History.of(self.conn_id, context).commits

    def column_types(self, names: Iterable[str], context: RunContext) -> dict[str, pl.DataType]:
        """The types of the columns that input of these names goes to. It is empty where there is no table yet."""
        from airflow_dataflow_provider.connectors.sql.connections import dialect_for
        from airflow_dataflow_provider.connectors.sql.database import describe_apart

        dialect = dialect_for(self.conn_id, context)
        if (table := describe_apart(dialect, self.table, context)) is None:
            return {}
        columns = {name: table.columns.get(table.spelling(name, dialect.ignores_case)) for name in names}
        # A type that Polars lacks takes text, unless it is a number, or SQLite's column of no type.
        return {
            name: column.dtype or pl.String()
            for name, column in columns.items()
            if column and (column.dtype or (column.declared and not column.holds_numbers))
        }


def table_destinations(context: RunContext) -> dict[Step, TableDestination]:
    """Every destination of the running flow that loads a table."""
    return {step: step.component for step in context.graph if isinstance(step.component, TableDestination)}
