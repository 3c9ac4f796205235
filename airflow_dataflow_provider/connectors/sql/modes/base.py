"""What a mode does, in the order of its methods."""

from __future__ import annotations

import abc
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from airflow_dataflow_provider.connectors.sql.dialects.base import ONE, Encoded, Expression
from airflow_dataflow_provider.connectors.sql.staging import RECORD, Stage
from airflow_dataflow_provider.connectors.sql.target import Target
from airflow_dataflow_provider.engine import DataflowError

Statement = tuple[str, sa.ClauseElement]
"""With the count that its rows add to, such as "rows_inserted"."""
Unfit = tuple[sa.Select[Any], str]
"""A query for the records to reject, and the reason."""


class Mode(abc.ABC):
    inserts = True
    is_repeatable = True
    """Whether loading the same rows again leaves the table as it is."""
    takes_last_row = False
    """Whether, of the rows with one key, the last counts."""
    deletes = False
    """Whether it deletes rows that its input does not name."""
    deletes_missing = False
    """Whether it finds those rows by their keys."""

    def __init__(self, target: Target) -> None:
        """Checks the settings against the table. It does not use the connection."""
        self.target = target
        self.dialect = target.dialect
        self.table = target.table.core
        self.keys: Sequence[str] = target.keys
        self.changes: Counter[str] = Counter()

    @property
    def needs_stage(self) -> bool:
        return self.dialect.has_temporary_tables

    def start(self) -> None:  # noqa: B027
        """Before the first row."""

    def load_directly(self, rows: Encoded) -> None:
        """For a batch, where there is no stage."""
        raise DataflowError(f"this database has no path for mode={self.target.options.mode!r}. Use upsert or replace.")

    def begin_applying(self, stage: Stage) -> None:  # noqa: B027
        """All rows are staged."""

    def unfit_rows(self, stage: Stage, repeats: bool) -> Iterable[Unfit]:
        """The rows that the database would not refuse, though the mode cannot apply them."""
        return ()

    @abc.abstractmethod
    def statements(self, rows: sa.FromClause) -> Iterable[Statement]:
        """Apply some of the staged rows. With `takes_last_row`, no key comes twice among them."""

    def finish(self, accepted: int) -> None:
        """After the last row."""
        self.changes["rows_unchanged"] = max(accepted - self.changes["rows_inserted"] - self.changes["rows_updated"], 0)

    def before_commit(self) -> None:  # noqa: B027
        """After the transaction's other loads. The tables that refer to this one have had their turn."""

    # Parts of statements

    def matches(self, rows: sa.FromClause) -> Expression:
        """Whether a row of the table is the one that a staged row is about."""
        return self.target.same_key(self.table, rows, self.keys) & self.target.slice.condition()

    def is_stored(self, rows: sa.FromClause) -> Expression:
        return sa.select(ONE).select_from(self.table).where(self.matches(rows)).correlate(rows).exists()

    def insert(self, rows: sa.FromClause, *conditions: Expression) -> Statement:
        names = self.target.columns
        query = sa.select(*(rows.c[name] for name in names)).where(*conditions)
        return "rows_inserted", sa.insert(self.table).from_select(names, query)

    def changeable(self) -> list[str]:
        columns = self.target.table.columns
        return [name for name in self.target.columns if name not in self.keys and columns[name].identity != "always"]

    def update(self, rows: sa.FromClause) -> Iterable[Statement]:
        """Of the rows that differ, so that the others set off no trigger and leave no dead copy."""
        if values := {name: rows.c[name] for name in self.changeable()}:
            differs = self.target.differs(self.table, values)
            yield "rows_updated", sa.update(self.table).values(values).where(self.matches(rows), differs)

    def later_rows(self, stage: Stage) -> sa.Select[Any]:
        """The records of the rows whose key has come before."""
        record, key = stage.core.c[RECORD], stage.key_of(stage.core)
        ranked = sa.select(record, sa.func.row_number().over(partition_by=key, order_by=record).label("place"))
        rows = ranked.where(*(stage.core.c[name].is_not(None) for name in self.keys)).subquery("dataflow_ranked")
        return sa.select(rows.c[RECORD]).where(rows.c.place > ONE)
