"""Any other database that has an Airflow `DbApiHook`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import sqlalchemy as sa
from sqlalchemy.engine.default import DefaultDialect

from airflow_dataflow_provider.compute.types.digits import MAX_DECIMAL_DIGITS
from airflow_dataflow_provider.connectors.sql.dialects.base import Dialect
from airflow_dataflow_provider.connectors.sql.dialects.connection import Caller
from airflow_dataflow_provider.connectors.sql.reading import (
    Query,
    fetch_rows,
    infer_dtype,
    result_schema,
    rows_to_outputs,
)
from airflow_dataflow_provider.connectors.sql.table import Column, Table, TableName
from airflow_dataflow_provider.engine import DataflowError, Output, RunContext

# Databases disagree on how wide these are.
_WIDEST = {"real": pl.Float64(), "integer": pl.Int64(), "int": pl.Int64()}


class Generic(Dialect):
    has_temporary_tables = False
    _has_been_tried = False

    @functools.cached_property
    def core(self) -> Any:
        core = DefaultDialect(paramstyle="named")
        core.identifier_preparer.quote_identifier = self.quote  # type: ignore[method-assign, assignment]
        return core

    def open_connection(self, context: Caller) -> Any:
        connection = context.call(self.hook.get_conn)
        if self.hook.supports_autocommit:
            self.hook.set_autocommit(connection, False)
        elif getattr(connection, "autocommit", None) is True:
            connection.autocommit = False
        return connection

    def new_cursor(self) -> Any:
        """Some drivers' connections are cursors, whose `cursor()` opens another connection."""
        return self.connection if hasattr(self.connection, "fetchmany") else self.connection.cursor()

    def begin(self) -> None:
        """DB-API starts a transaction by itself, but a driver with `begin` may not."""
        if hasattr(self.connection, "begin"):
            self.connection.begin()

    def cancel(self) -> None:
        for owner, name in itertools.product([self.cursor, self.connection], ["cancel", "interrupt"]):
            with contextlib.suppress(Exception):
                getattr(owner, name)()

    def check_rollback(self, table: TableName, context: Caller) -> None:
        """Try it out on a scratch table, since some drivers accept a rollback and do nothing. Also try savepoints."""
        if self._has_been_tried:
            return
        scratch = TableName(table.schema, f"dataflow_{uuid.uuid4().hex[:16]}")
        name = self.quote_table(scratch)
        with self.apart(context) as other:
            other._check_reachable()
            is_made = other._succeeds(f"CREATE TABLE {name} (n INTEGER)")
            try:
                other.begin()
                other.run(f"INSERT INTO {name} VALUES (1)" if is_made else self.hook._test_connection_sql)
                try:
                    other.connection.rollback()
                    rolls_back = not is_made or not other.run(f"SELECT n FROM {name}")
                except Exception:
                    rolls_back = False
            finally:
                if is_made:
                    other._succeeds(f"DROP TABLE {name}")
            if not rolls_back:
                raise DataflowError(
                    f"{self.settings.conn_id!r} cannot roll a failed load back, so nothing was written. "
                    "Write a file, and load that with the database's own tools."
                )
            self.has_savepoints = other._succeeds("SAVEPOINT dataflow", "ROLLBACK TO SAVEPOINT dataflow")
            self._releases = other._succeeds("SAVEPOINT dataflow", "RELEASE SAVEPOINT dataflow")
        self._has_been_tried = True

    def _check_reachable(self) -> None:
        """Some drivers connect only at the first query."""
        with contextlib.suppress(Exception):
            self.connection.rollback()
        try:
            self.run(self.hook._test_connection_sql)
        except Exception as error:
            raise self.unreachable(error) from None

    def _succeeds(self, *statements: str) -> bool:
        """Run these as a transaction of their own."""
        with contextlib.suppress(Exception):
            self.connection.rollback()
        try:
            self.begin()
            for statement in statements:
                self.run(statement)
            self.commit()
        except Exception:
            with contextlib.suppress(Exception):
                self.connection.rollback()
            return False
        return True

    def savepoint(self, action: str) -> None:
        if action != "release" or self._releases:
            super().savepoint(action)

    def exists(self, query: sa.Select[Any]) -> bool:
        """Some databases have no SELECT without FROM."""
        return bool(self.execute(sa.select(sa.func.count()).select_from(query.subquery("dataflow_rows")))[0][0])

    def describe(self, name: TableName, context: Caller) -> Table | None:
        with self.apart(context) as other:
            try:
                other.run(f"SELECT * FROM {self.quote_table(name)} WHERE 1 = 0")
            except Exception as error:
                other._check_reachable()
                context.log.info("%s cannot read %s: %s", context.name, name, error)
                return None
            return Table(name, {entry[0]: _column(entry) for entry in other.cursor.description})

    def read(self, query: Query, context: RunContext) -> Iterator[Output]:
        self.cursor.execute(*self.bind(query.sql, query.parameters))
        chunks = fetch_rows(self.cursor)
        first, width = next(chunks), len(self.cursor.description)
        columns = [
            (entry[0], _column(entry).dtype or infer_dtype(first[place::width]))
            for place, entry in enumerate(self.cursor.description)
        ]
        yield from rows_to_outputs(itertools.chain([first], chunks), result_schema(columns, query.wanted))


def _column(entry: Sequence[Any]) -> Column:
    """From a cursor's description, in which drivers give a type's name, a Python class or a code of their own."""
    name, code, _, _, precision, scale = entry[:6]
    if isinstance(code, type):
        code = {"str": "text", "bytes": "blob", "bytearray": "blob"}.get(code.__name__, code.__name__)
    column = Column.parse(name, str(code), _WIDEST)
    if column.dtype is None and precision and 0 < (scale or 0) <= precision <= MAX_DECIMAL_DIGITS:
        return Column.parse(name, f"decimal({precision},{scale})")
    return Column(name) if column.element else column
