"""PostgreSQL, with COPY both ways."""

from __future__ import annotations

import contextlib
import hashlib
import select
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import polars as pl

from airflow_dataflow_provider.databases import postgres_text
from airflow_dataflow_provider.databases.database import Encoded
from airflow_dataflow_provider.databases.parameters import STANDARD_QUOTES
from airflow_dataflow_provider.databases.reading import CHUNK_BYTES, Query, result_schema, sift
from airflow_dataflow_provider.databases.server import Server
from airflow_dataflow_provider.databases.table import Column, Reference, Table, TableName
from airflow_dataflow_provider.engine import DataflowError, Output, RunContext
from airflow_dataflow_provider.optional import require

_SEND_BYTES = 256 * 2**10
_LINGER_SECONDS = 0.2
# Cardinality, data, constraint and view-check violations; a trigger's RAISE; an index entry that is too long.
_REFUSALS = ("21", "22", "23", "44", "P0001", "54000")
_SETTINGS = """
    SET LOCAL client_encoding = 'UTF8'; SET LOCAL DateStyle = 'ISO'; SET LOCAL IntervalStyle = 'postgres';
    SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex'
"""
# Not to_regclass, whose cache can miss a table that another session has just created.
_TABLE = """
    SELECT c.oid, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relname = :name AND relkind IN ('r', 'p', 'v', 'm', 'f')
        AND coalesce(nspname = :schema, nspname = ANY(current_schemas(true)))
    ORDER BY array_position(current_schemas(true), nspname) LIMIT 1
"""
_COLUMNS = """
    WITH RECURSIVE typed AS (
        SELECT attnum, atttypid AS type, atttypmod AS modifier FROM pg_attribute WHERE attrelid = :oid
        UNION ALL SELECT attnum, typbasetype, typtypmod FROM typed JOIN pg_type ON oid = type AND typtype = 'd'
    )
    SELECT attname, format_type(type, modifier), attnotnull AND NOT atthasdef AND attidentity = '', attgenerated <> ''
    FROM pg_attribute JOIN typed USING (attnum) JOIN pg_type ON pg_type.oid = type AND typtype <> 'd'
    WHERE attrelid = :oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_NAMES = "ARRAY(SELECT attname::text FROM unnest({}) n JOIN pg_attribute ON attrelid = :oid AND attnum = n)"
_UNIQUE_KEYS = f"""
    SELECT indisprimary, indimmediate, {_NAMES.format("(indkey::int2[])[0:indnkeyatts - 1]")} FROM pg_index
    WHERE indrelid = :oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
"""
_REFERENCES = f"""
    SELECT conrelid::regclass::text, {_NAMES.format("confkey")}, confdeltype IN ('c', 'n', 'd') FROM pg_constraint
    WHERE contype = 'f' AND confrelid = :oid AND conrelid <> :oid ORDER BY conname
"""
_RESULT_TYPES = """
    SELECT format_type(type, modifier), coalesce(attndims, 0) > 1
    FROM unnest(:types::oid[], :modifiers::int[], :tables::oid[], :places::int[])
        WITH ORDINALITY AS result(type, modifier, source, place, n)
    LEFT JOIN pg_attribute ON attrelid = source AND attnum = place ORDER BY n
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
        return connection

    def new_cursor(self) -> Any:
        return self._psycopg.ClientCursor(self.connection)  # COPY takes no parameters on the server.

    def cancel(self) -> None:
        with contextlib.suppress(Exception):
            self.connection.cancel_safe(timeout=1)

    def begin(self) -> None:
        self.cursor.execute(f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_SETTINGS}")

    def begin_reading(self) -> None:
        self.cursor.execute(f"SET TRANSACTION READ ONLY; {_SETTINGS}")

    def lock(self, name: str) -> None:
        self.run("SELECT pg_advisory_xact_lock(hashtextextended(:name, 0))", name=name)

    def limit_lock_waits(self, seconds: int) -> None:
        self.run(
            "SELECT set_config(name, :limit::text, true) FROM pg_settings "
            "WHERE name = 'lock_timeout' AND setting::bigint NOT BETWEEN 1 AND :limit",
            limit=seconds * 1000,
        )

    def refusal(self, error: Exception) -> str | None:
        if not (getattr(error, "sqlstate", None) or "").startswith(_REFUSALS):
            return None
        facts = error.diag  # type: ignore[attr-defined]
        return ". ".join(filter(None, [facts.message_primary, facts.message_detail]))

    def describe(self, name: TableName, context: RunContext) -> Table | None:
        found = self.run(_TABLE, schema=name.schema, name=name.name)
        if not found:
            return None
        ((oid, schema),) = found
        columns = {
            column: replace(_column(column, declared), required=required, default=None if generated else "DEFAULT")
            for column, declared, required, generated in self.run(_COLUMNS, oid=oid)
        }
        keys = self.run(_UNIQUE_KEYS, oid=oid)
        return Table(
            TableName(schema, name.name),
            columns,
            primary_key=next((names for primary, _, names in keys if primary), ()),
            unique_keys=[names for _, immediate, names in keys if immediate],
            references=[Reference(*row) for row in self.run(_REFERENCES, oid=oid)],
        )

    def type_name(self, dtype: pl.DataType, *, is_key: bool) -> str | None:
        if not isinstance(dtype, pl.List | pl.Array):
            return super().type_name(dtype, is_key=is_key)
        item: Any = dtype.inner
        return "JSONB" if item.is_nested() else f"{self.type_name(item, is_key=False)}[]"

    def create(self, table: TableName, definition: str, context: RunContext, *, at_once: bool = False) -> None:
        if at_once:
            super().create(table, definition, context)
            return
        self.lock(f"create {table}")
        if self.describe(table, context) is None:
            self.run(definition)

    def hash_of(self, column: str) -> str:
        return f"hashtext({column}::text)"

    def read(self, query: Query, context: RunContext) -> Iterator[Output]:
        sql, wanted = self.cursor.mogrify(*self.bind(query.sql, query.parameters)), query.wanted
        columns = self._result_columns(sql)
        for column in columns:
            if column.declared.startswith("numeric") and column.dtype is None and column.name not in wanted:
                advice = "Cast it to numeric(p, s) in the query, or name its type with schema=, to compute with it."
                context.log.warning(
                    "%s reads %r as text, to keep all its digits. %s", context.name, column.name, advice
                )
        described = [column.dtype or pl.String() for column in columns]
        schema = result_schema([(column.name, dtype) for column, dtype in zip(columns, described, strict=True)], wanted)
        blocks = self._copy_out(sql, postgres_text.header(len(columns)))
        with self.cancelled_if_cut_short():
            yield from sift((postgres_text.decode(each, described, schema.dtypes()) for each in blocks), schema.names())

    def _result_columns(self, query: str) -> list[Column]:
        """Describe a query without running it. The server also refuses text that is more than one statement."""
        link = self.connection.pgconn
        self._checked(link.prepare(b"", query.encode()))
        result = self._checked(link.describe_prepared(b""))
        places = range(result.nfields)
        if not places:
            raise DataflowError("its statement is not a query. Give one that returns rows.")
        facts = {"types": result.ftype, "modifiers": result.fmod, "tables": result.ftable, "places": result.ftablecol}
        types = self.run(_RESULT_TYPES, **{name: [fact(place) for place in places] for name, fact in facts.items()})
        return [
            _column(result.fname(place).decode(), "text" if nested or declared == "box[]" else declared)
            for place, (declared, nested) in enumerate(types)
        ]

    def _copy_out(self, query: str, header: bytes) -> Iterator[bytes]:
        """At least one block of whole rows. It calls libpq itself, since psycopg takes twice as long for each row."""
        link = self.connection.pgconn
        link.send_query(f"COPY ({query}\n) TO STDOUT (FORMAT csv)".encode())
        self._next_result()
        next_row, block, due = link.get_copy_data, bytearray(header), time.monotonic() + _LINGER_SECONDS
        while True:
            size, row = next_row(1)
            if size > 0:
                block += row
            elif size < 0:
                break
            elif len(block) > len(header) and (len(block) >= CHUNK_BYTES or time.monotonic() >= due):
                yield bytes(block)
                block, due = bytearray(header), time.monotonic() + _LINGER_SECONDS
            else:
                self._await(select.POLLIN, _LINGER_SECONDS if len(block) > len(header) else None)
                link.consume_input()
        self._next_result()  # The end of the rows is a success only if this says so.
        yield bytes(block)

    def _next_result(self) -> None:
        link = self.connection.pgconn
        while link.flush():
            self._await(select.POLLOUT)
        while link.is_busy():
            self._await(select.POLLIN)
            link.consume_input()
        self._checked(link.get_result())

    def _checked(self, result: Any) -> Any:
        if result.status == self._psycopg.pq.ExecStatus.FATAL_ERROR:
            raise self._psycopg.errors.error_from_result(result)
        return result

    def _await(self, event: int, seconds: float | None = None) -> None:
        poll = select.poll()
        poll.register(self.connection.pgconn.socket, event)
        poll.poll(None if seconds is None else seconds * 1000)

    def encode(self, frame: pl.DataFrame, table: Table) -> Encoded:
        return Encoded(frame.columns, postgres_text.encode(frame))

    def insert(self, target: str, rows: Encoded) -> None:
        link = self.connection.pgconn
        with self.cursor.copy(f"COPY {target} ({self.listed(rows.columns)}) FROM STDIN (FORMAT csv)") as copy:
            for start in range(0, len(rows.data), _SEND_BYTES):
                copy.write(rows.data[start : start + _SEND_BYTES])
                while link.flush():  # Or libpq would pile it all up, and move the pile with each send.
                    self._await(select.POLLOUT | select.POLLIN)
                    link.consume_input()

    def upsert(self, table: Table, rows: Encoded, keys: Sequence[str], reset: Sequence[Column] = ()) -> None:
        columns = rows.columns
        # One stage for all batches: each new table would hold a lock until the commit, and the server has few.
        stage = f"dataflow_{hashlib.sha256(repr((table.name, columns, keys)).encode()).hexdigest()[:16]}"
        self.create_stage(stage, table, columns)
        self.insert(stage, rows)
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

    def create_stage(self, stage: str, table: Table, columns: Sequence[str], unique: Sequence[str] = ()) -> None:
        source = f"SELECT {self.listed(columns)} FROM {self.quote_table(table.name)}"
        self.run(f"CREATE TEMPORARY TABLE IF NOT EXISTS {stage} ON COMMIT DROP AS {source} WITH NO DATA")
        if unique:
            self.run(f"CREATE UNIQUE INDEX ON {stage} ({self.listed(unique)})")


def _column(name: str, declared: str) -> Column:
    column = Column.parse(name, declared)
    element = column.element and replace(column.element, holds_infinity=True)
    return replace(column, holds_infinity=True, element=element)
