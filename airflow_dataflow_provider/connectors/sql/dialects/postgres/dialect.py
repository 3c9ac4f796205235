"""PostgreSQL, with COPY both ways."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, ClassVar

import polars as pl

from airflow_dataflow_provider.connectors.sql.dialects.base import Encoded
from airflow_dataflow_provider.connectors.sql.dialects.postgres import catalog as postgres_catalog
from airflow_dataflow_provider.connectors.sql.dialects.postgres import copy as postgres_copy
from airflow_dataflow_provider.connectors.sql.dialects.postgres import text as postgres_text
from airflow_dataflow_provider.connectors.sql.dialects.postgres.numerics import type_numerics
from airflow_dataflow_provider.connectors.sql.dialects.server import LOCK_SECONDS, Server
from airflow_dataflow_provider.connectors.sql.parameters import STANDARD_QUOTES
from airflow_dataflow_provider.connectors.sql.reading import Query, result_schema, sift
from airflow_dataflow_provider.connectors.sql.table import Column, Table, TableName
from airflow_dataflow_provider.engine import Output, RunContext
from airflow_dataflow_provider.optional import require

# Cardinality, data, constraint and view-check violations; a trigger's RAISE; an index entry that is too long.
_REFUSALS = ("21", "22", "23", "44", "P0001", "54000")
_ROWS_WORTH_BINARY = 2000
_SETTINGS = """
    SET LOCAL client_encoding = 'UTF8'; SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'postgres';
    SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex'
"""
_LIMIT_LOCK_WAITS = (
    f"SELECT set_config('lock_timeout', '{LOCK_SECONDS}s', true) WHERE current_setting('lock_timeout') = '0'"
)
_BLOCKERS = """
    WITH RECURSIVE chain(pid) AS (SELECT :waiter::int UNION SELECT unnest(pg_blocking_pids(pid)) FROM chain)
    SELECT pid FROM chain WHERE pid <> :waiter
"""
# Each update is taken back at once: the versions of one row would else pile up, and slow down each next one.
_REHEARSAL = """
    DECLARE dataflow_row record;
    BEGIN FOR dataflow_row IN TABLE {stage} LOOP
        BEGIN {update}; RAISE SQLSTATE 'DF000'; EXCEPTION WHEN SQLSTATE 'DF000' THEN END;
    END LOOP; END
"""


class Postgres(Server):
    ignores_case = False
    default_port = 5432
    quotes = rf"\bE'(?:[^'\\]|\\.|'')*'|(?<!\w)(?P<tag>\$(?:[A-Za-z_]\w*)?\$).*?(?P=tag)|{STANDARD_QUOTES}"
    type_names: ClassVar = {
        **Server.type_names,
        pl.Float32: "REAL",
        pl.String: "TEXT",
        pl.Binary: "BYTEA",
        pl.Duration: "INTERVAL",
        pl.Struct: "JSONB",
    }

    def asset_path(self, table: TableName) -> Sequence[str | None]:
        return self.settings.schema or self.settings.login, table.schema or "public", table.name

    def open_connection(self, context: RunContext) -> Any:
        self._psycopg = require("psycopg", extra="postgres")
        connection = super().open_connection(context)
        connection.autocommit, connection.row_factory = False, self._psycopg.rows.tuple_row
        self.session = connection.info.backend_pid
        return connection

    def new_cursor(self) -> Any:
        return self._psycopg.ClientCursor(self.connection)  # COPY takes no parameters on the server.

    def cancel(self) -> None:
        with contextlib.suppress(Exception):
            self.connection.cancel_safe(timeout=1)

    def begin(self) -> None:
        self.cursor.execute(f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_SETTINGS}; {_LIMIT_LOCK_WAITS}")

    def begin_reading(self) -> None:
        self.cursor.execute(f"SET TRANSACTION READ ONLY; {_SETTINGS}")

    def lock(self, name: str, part: str = "") -> None:
        self.run(f"SELECT pg_advisory_xact_lock{'_shared' if part else ''}(hashtextextended(:name, 0))", name=name)
        if part:
            self.lock(f"{name} {part}")

    def blockers(self, waiter: Server) -> Collection[int]:
        return [session for (session,) in self.run(_BLOCKERS, waiter=waiter.session)]

    def refusal(self, error: Exception) -> str | None:
        if not (getattr(error, "sqlstate", None) or "").startswith(_REFUSALS):
            return None
        facts = error.diag  # type: ignore[attr-defined]
        return ". ".join(filter(None, [facts.message_primary, facts.message_detail]))

    def describe(self, name: TableName, context: RunContext) -> Table | None:
        return postgres_catalog.describe(self, name)

    def type_name(self, dtype: pl.DataType, *, is_key: bool) -> str | None:
        if not isinstance(dtype, pl.List | pl.Array):
            return super().type_name(dtype, is_key=is_key)
        item: Any = dtype.inner
        return "JSONB" if item.is_nested() else f"{self.type_name(item, is_key=False)}[]"

    def create(self, table: TableName, definition: str, context: RunContext) -> None:
        self.lock(f"create {table}")
        if self.describe(table, context) is None:
            self.run(definition)

    def hash_of(self, column: str) -> str:
        return f"hashtext({column}::text)"

    def read(self, query: Query, context: RunContext) -> Iterator[Output]:
        sql = self.cursor.mogrify(*self.bind(query.sql, query.parameters))
        columns = postgres_catalog.result_columns(self, sql)
        with self.cancelled_if_cut_short():
            blocks = postgres_copy.read(self.connection, sql, postgres_text.header(len(columns)))
            blocks, columns = type_numerics(self, query, columns, blocks, context)
            described = [column.dtype or pl.String() for column in columns]
            schema = result_schema(list(zip([column.name for column in columns], described, strict=True)), query.wanted)
            yield from sift((postgres_text.decode(each, described, schema.dtypes()) for each in blocks), schema.names())

    def encode(self, frame: pl.DataFrame, table: Table) -> Encoded:
        if frame.height >= _ROWS_WORTH_BINARY:
            from airflow_dataflow_provider.connectors.sql.dialects.postgres import binary as postgres_binary

            if data := postgres_binary.encode(frame, table):
                return Encoded(frame.columns, ("binary", data))
        return Encoded(frame.columns, ("csv", [postgres_text.encode(frame)]))

    def insert(self, target: str, rows: Encoded) -> None:
        postgres_copy.write(self.cursor, f"{target} ({self.listed(rows.columns)})", *rows.data)

    def upsert(self, table: Table, rows: Encoded, keys: Sequence[str], reset: Sequence[Column] = ()) -> None:
        columns, stage = rows.columns, self._staged(table, rows, keys)
        target, others = self.quote_table(table.name), [name for name in columns if name not in keys]
        insert = f"INSERT INTO {target} ({self.listed(columns)}) OVERRIDING SYSTEM VALUE SELECT * FROM {stage} s"
        # ON CONFLICT checks NOT NULL on the row that it would have inserted, so it cannot update a few columns.
        whole_rows = not any(column.required and name not in columns for name, column in table.columns.items())
        if whole_rows and table.is_unique(keys):
            changes = self.assignments(others, "EXCLUDED.{0}", reset)
            self.run(
                f"{insert} ON CONFLICT ({self.listed(keys)}) DO {f'UPDATE SET {changes}' if changes else 'NOTHING'}"
            )
        else:
            self.run(f"CREATE UNIQUE INDEX IF NOT EXISTS {stage}_key ON {stage} ({self.listed(keys)})")
            same_key = self.listed(keys, "t.{0} = s.{0}", " AND ")
            if changes := self.assignments(others, "s.{0}", reset):
                self.run(f"UPDATE {target} t SET {changes} FROM {stage} s WHERE {same_key}")
            self.run(f"{insert} WHERE NOT EXISTS (SELECT FROM {target} t WHERE {same_key})")
        self.run(f"TRUNCATE {stage}")

    def rehearse(self, table: Table, rows: Encoded, keys: Sequence[str]) -> None:
        others = [name for name in rows.columns if name not in keys]
        if changes := self.listed(others, "{0} = dataflow_row.{0}"):
            stage, same_key = self._staged(table, rows, ()), self.listed(keys, "t.{0} = dataflow_row.{0}", " AND ")
            update = f"UPDATE {self.quote_table(table.name)} t SET {changes} WHERE {same_key}"
            self.run(f"DO :body; TRUNCATE {stage}", body=_REHEARSAL.format(stage=stage, update=update))

    def _staged(self, table: Table, rows: Encoded, keys: Sequence[str]) -> str:
        """One stage for all batches: each new table would hold a lock until the commit, and the server has few."""
        stage = f"dataflow_{hashlib.sha256(repr((table.name, rows.columns, keys)).encode()).hexdigest()[:16]}"
        self.create_stage(stage, table, rows.columns)
        self.insert(stage, rows)
        return stage

    def create_stage(self, stage: str, table: Table, columns: Sequence[str], unique: Sequence[str] = ()) -> None:
        source = f"SELECT {self.listed(columns)} FROM {self.quote_table(table.name)}"
        self.run(f"CREATE TEMPORARY TABLE IF NOT EXISTS {stage} ON COMMIT DROP AS {source} WITH NO DATA")
        if unique:
            self.run(f"CREATE UNIQUE INDEX ON {stage} ({self.listed(unique)})")
