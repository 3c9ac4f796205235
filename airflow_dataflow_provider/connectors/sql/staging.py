"""The temporary tables that hold a load's rows until its mode applies them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl
import sqlalchemy as sa

from airflow_dataflow_provider.connectors.sql.dialects.base import ONE, Dialect, Expression
from airflow_dataflow_provider.connectors.sql.table import Column, Table
from airflow_dataflow_provider.connectors.sql.target import Target
from airflow_dataflow_provider.engine import Page

RECORD = "dataflow_record"
"""A staged row's number in its destination's input, from 1."""

# MariaDB goes by the value for a column's width.
_BIGINT = sa.cast(sa.literal_column(str(2**62)), sa.BigInteger)
_HASHES_IN_MEMORY = 4_000_000


def temporary(dialect: Dialect, query: sa.Select[Any], like: Table | None = None, index: Sequence[str] = ()) -> Table:
    """A query's rows, kept. Its columns are as in `like`, or else whole numbers."""
    known = like.columns if like else {}
    columns = {name: known.get(name) or Column.parse(name, "bigint") for name in query.selected_columns.keys()}  # noqa: SIM118
    return Table(dialect.temporary(query, [columns[name] for name in index]), columns)


def numbers(dialect: Dialect, frame: pl.DataFrame) -> Table:
    """A temporary table of whole numbers, indexed on the first column."""
    query: Any = sa.select(*(_BIGINT.label(name) for name in frame.columns))
    table = temporary(
        dialect, query.select_from(sa.select(ONE.label("one")).subquery()).where(ONE != ONE), None, frame.columns[:1]
    )
    dialect.insert(table.name, dialect.encode(frame.cast(pl.Int64), table))
    dialect.analyze(table.name, frame.columns[:1])
    return table


class Stage:
    """A temporary table with the target's types and none of its constraints."""

    def __init__(self, target: Target, keys: Sequence[str]) -> None:
        self._target = target
        self._dialect = target.dialect
        self.keys = keys
        self.table = self._empty(target.columns, _BIGINT.label(RECORD))
        self._rejected_keys: Table | None = None
        self._spool = target.context.spool(target.context.batch_bytes)
        self._hashes: list[Page] = []
        self._compares_exactly = all(target.table.columns[name].compares_exactly for name in keys)
        self.rows = 0

    @property
    def core(self) -> sa.TableClause:
        return self.table.core

    def note(self, frame: pl.DataFrame) -> None:
        """Call it with each batch of rows that is sent. It does not use the connection."""
        self.rows += frame.height
        if self.keys and self._compares_exactly:
            keys = pl.DataFrame([frame[name].alias(str(place)) for place, name in enumerate(self.keys)])
            self._hashes.append(self._spool.append(keys.hash_rows().to_frame("hash")))

    def seal(self) -> None:
        """All rows have come."""
        if self.keys:
            self._dialect.align_keys(self.table, self._target.table, self.keys)
            self._dialect.analyze(self.table.name, self.keys)

    def may_repeat_keys(self) -> bool:
        if not self.keys:
            return False
        if not self._compares_exactly:
            return self._dialect.exists(
                sa.select(ONE).select_from(self.core).group_by(*self.key_of(self.core)).having(sa.func.count() > ONE)
            )
        # Grouping in the database would take a third as long as the whole upsert.
        parts = self.rows // _HASHES_IN_MEMORY + 1
        for part in range(parts if self._hashes else 0):
            hashes = pl.concat(self._spool.read(page).filter(pl.col("hash") % parts == part) for page in self._hashes)
            if hashes["hash"].n_unique() < hashes.height:
                return True
        return False

    def key_of(self, rows: sa.FromClause) -> list[Expression]:
        return [self._dialect.key(rows.c[name], self.table.columns[name]) for name in self.keys]

    @property
    def rejected_keys(self) -> Table:
        """For the keys of rows that never reached the stage."""
        self._rejected_keys = self._rejected_keys or self._empty(self.keys)
        return self._rejected_keys

    def keys_that_came(self) -> Table:
        """A table of the input's keys. Rejected rows count too, or their stored rows would be deleted as missing."""
        came = temporary(self._dialect, sa.select(*(self.core.c[name] for name in self.keys)), self.table, self.keys)
        if (rejected := self._rejected_keys) is not None:
            self._dialect.align_keys(rejected, self._target.table, self.keys)
            self._dialect.execute(sa.insert(came.core).from_select(self.keys, sa.select(rejected.core)))
        return came

    def _empty(self, names: Sequence[str], *more: Expression) -> Table:
        table = self._target.table
        query = self._dialect.no_rows(sa.select(*(table.core.c[name] for name in names), *more))
        return temporary(self._dialect, query, table)
