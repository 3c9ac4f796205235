"""Any other database that has an Airflow `DbApiHook`."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.types.digits import MAX_DECIMAL_DIGITS
from airflow_dataflow_provider.connectors.sql.dialects.base import Database
from airflow_dataflow_provider.connectors.sql.reading import (
    Query,
    fetch_rows,
    infer_dtype,
    result_schema,
    rows_to_outputs,
)
from airflow_dataflow_provider.connectors.sql.table import Column, Table, TableName
from airflow_dataflow_provider.engine import Output, RunContext

# Databases disagree on how wide these are.
_WIDEST = {"real": pl.Float64(), "integer": pl.Int64(), "int": pl.Int64()}


class Generic(Database):
    has_savepoints = False

    def open_connection(self, context: RunContext) -> Any:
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

    def take_back(self) -> None:
        """Most databases undo the refused statement alone. This raises where it ended the whole transaction."""
        self.run(self.hook._test_connection_sql)

    def describe(self, name: TableName, context: RunContext) -> Table | None:
        with self.apart(context) as other:
            try:
                other.run(f"SELECT * FROM {self.quote_table(name)} WHERE 1 = 0")
            except Exception as error:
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
