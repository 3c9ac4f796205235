"""MySQL and MariaDB, with either of the hook's drivers."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import polars as pl

from airflow_dataflow_provider.connectors.sql.dialects.base import Encoded
from airflow_dataflow_provider.connectors.sql.dialects.mysql import catalog as mysql_catalog
from airflow_dataflow_provider.connectors.sql.dialects.mysql.values import FLOAT_CODE, literal_rows, result_dtype
from airflow_dataflow_provider.connectors.sql.dialects.server import LOCK_SECONDS, Server
from airflow_dataflow_provider.connectors.sql.parameters import unquoted
from airflow_dataflow_provider.connectors.sql.reading import Query, fetch_rows, result_schema, rows_to_outputs
from airflow_dataflow_provider.connectors.sql.table import Column, Table, TableName
from airflow_dataflow_provider.engine import DataflowError, Output, RunContext

# Null, repeated key, range, truncation, wrong value, no default, length, foreign key, SIGNAL, JSON and CHECK.
_REFUSALS = {1048, 1062, 1263, 1264, 1265, 1292, 1364, 1366, 1367, 1369, 1406, 1411, 1416, 1451, 1452, 1526, 1586}
_REFUSALS |= {1644, 1690, 3140, 3819, 4025}
_TRUNCATED = 1265
_SESSION = "FROM information_schema.PROCESSLIST WHERE ID"


class MySql(Server):
    default_port = 3306
    quotes = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|(?:--\s|\#)[^\n]*|/\*.*?\*/"""
    type_names: ClassVar = {
        **Server.type_names,
        **dict.fromkeys([pl.List, pl.Array, pl.Struct], "JSON"),
        **dict.fromkeys([pl.Datetime, "zoned"], "DATETIME(6)"),
        pl.UInt64: "BIGINT UNSIGNED",
        pl.String: "LONGTEXT CHARACTER SET utf8mb4",
        pl.Binary: "LONGBLOB",
        pl.Time: "TIME(6)",
    }
    _wanted_lock = ""
    _created: tuple[str, ...] = ()
    """The tables made for this transaction, which a rollback leaves behind."""

    def asset_path(self, table: TableName) -> Sequence[str | None]:
        return table.schema or self.settings.schema, table.name

    @property
    def _is_mysqlclient(self) -> bool:
        return self.settings.extra_dejson.get("client", "mysqlclient") == "mysqlclient"

    def open_connection(self, context: RunContext) -> Any:
        self.connection, self._created = super().open_connection(context), ()
        self.hook.set_autocommit(self.connection, False)
        if self._is_mysqlclient:
            self.connection.set_character_set("utf8mb4")
        else:
            self.connection.set_charset_collation("utf8mb4")
        self.cursor = self.new_cursor()
        # A flow may leave a connection waiting for as long as one of its waits takes.
        self.run("SET time_zone = '+00:00', net_write_timeout = 604800, wait_timeout = 604800")
        # After a restart or a failover, another session has this one's id. The host includes the port.
        ((self.session, self._host),) = self.run(f"SELECT CONNECTION_ID(), (SELECT HOST {_SESSION} = CONNECTION_ID())")
        return self.connection

    def new_cursor(self, *, raw: bool = False) -> Any:
        """A raw cursor streams, and gives values as the server's own text."""
        if not self._is_mysqlclient:
            return self.connection.cursor(raw=raw)
        from MySQLdb import cursors

        if raw:
            self.connection.converter = {}
        return self.connection.cursor(cursors.SSCursor if raw else cursors.Cursor)

    def cancel(self) -> None:
        with contextlib.suppress(Exception), contextlib.closing(self.hook.get_conn()) as other:
            cursor = other.cursor()
            cursor.execute(f"SELECT ID {_SESSION} = %s AND HOST = %s", (self.session, self._host))
            for (session,) in cursor.fetchall():
                cursor.execute(f"KILL {session}")

    def begin(self) -> None:
        # Strict, or the server cuts what does not fit. Without gap locks, tasks that load other slices do not deadlock.
        self.run("SET sql_mode = CONCAT(REPLACE(@@sql_mode, 'NO_BACKSLASH_ESCAPES', ''), ',STRICT_ALL_TABLES')")
        self.run("SET sql_mode = CONCAT(REPLACE(@@sql_mode, 'EMPTY_STRING_IS_NULL', ''), ',NO_AUTO_VALUE_ON_ZERO')")
        self.run("SET sql_notes = ON")
        self.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self.run("START TRANSACTION")

    def begin_reading(self) -> None:
        self.run("START TRANSACTION READ ONLY")

    def commit(self) -> None:
        super().commit()
        self._created = ()

    def close(self) -> None:
        super().close()
        created, self._created = self._created, ()
        for target in created:
            with contextlib.suppress(Exception), contextlib.closing(self.hook.get_conn()) as other:
                _drop_if_unused(other.cursor(), target)

    def lock(self, name: str, part: str = "") -> None:
        """Always on the whole: a DELETE waits for each changed row that it passes, so two slices would deadlock."""
        self._wanted_lock = key = hashlib.sha256(name.encode()).hexdigest()
        if self.run("SELECT GET_LOCK(:key, :seconds)", key=key, seconds=LOCK_SECONDS) != [(1,)]:
            raise DataflowError(f"another replace in the same table has run for over {LOCK_SECONDS} s. Try later.")
        self._wanted_lock = ""

    def blockers(self, waiter: MySql) -> Collection[int]:
        if key := waiter._wanted_lock:
            return list(self.run("SELECT IS_USED_LOCK(:key)", key=key)[0])
        waits = self.run("SELECT blocking_pid FROM sys.innodb_lock_waits WHERE waiting_pid = :id", id=waiter.session)
        return [session for (session,) in waits]

    def refusal(self, error: Exception) -> str | None:
        return str(error.args[1]) if error.args and error.args[0] in _REFUSALS else None

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def bind(self, sql: str, parameters: Mapping[str, Any]) -> tuple[Any, ...]:
        bound = super().bind(sql, parameters)
        if self._is_mysqlclient or len(bound) == 1:
            return bound
        # The connector has no escape for a percent sign, but leaves all but %(name)s alone.
        names = [f"dataflow_{place}" for place in range(len(bound[1]))]
        return bound[0] % tuple(f"%({name})s" for name in names), dict(zip(names, bound[1], strict=True))

    def describe(self, name: TableName, context: RunContext) -> Table | None:
        return mysql_catalog.describe(self, name)

    def type_name(self, dtype: pl.DataType, *, is_key: bool) -> str | None:
        if is_key and isinstance(dtype, pl.String | pl.Binary):
            return "VARBINARY(255)" if dtype == pl.Binary else "VARCHAR(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
        return super().type_name(dtype, is_key=is_key)

    def create(self, table: TableName, definition: str, context: RunContext) -> None:
        if self.create_lasting(table, definition, context):
            self._created += (self.quote_table(table),)

    def select_list(self, table: Table) -> str:
        """A star would leave out INVISIBLE columns."""
        return self.listed(list(table.columns))

    def hash_of(self, column: str) -> str:
        return f"CRC32({column})"

    def read(self, query: Query, context: RunContext) -> Iterator[Output]:
        def ask(function: str, name: str) -> Any:
            return self._ask_of_null(function.format(f"q.{self.quote(name)}"), query, context)

        if ";" in unquoted(query.whole, self.quotes):  # The drivers would run all, and give the first one's rows.
            raise DataflowError("its sql= holds several statements. Give one query.")
        sql, floats = self._with_full_floats(query)
        self.cursor = cursor = self.new_cursor(raw=True)
        with self.cancelled_if_cut_short():
            cursor.execute(*self.bind(sql, query.parameters))
            entries = cursor.description or ()
            flags = cursor.description_flags if self._is_mysqlclient else [entry[7] for entry in entries]
            columns = [(entry[0], result_dtype(entry, flags[place], ask)) for place, entry in enumerate(entries)]
            wanted = dict.fromkeys(floats, pl.Float32()) | dict(query.wanted)
            yield from rows_to_outputs(fetch_rows(cursor), result_schema(columns, wanted))

    def _with_full_floats(self, query: Query) -> tuple[str, list[str]]:
        """The query to run, and its FLOAT columns. The server prints six digits of a FLOAT, but all of a DOUBLE."""
        sql, floats = query.sql, []
        with contextlib.suppress(Exception):  # Such as SHOW, which cannot stand in a subquery.
            self.run(f"SELECT * FROM ({sql}\n) q LIMIT 0", **query.parameters)
            floats = [entry[0] for entry in self.cursor.description if entry[1] == FLOAT_CODE]
        if not floats:
            return sql, floats
        names = [entry[0] for entry in self.cursor.description]
        columns = ", ".join(self.listed([name], "{0} + 0e0 AS {0}" if name in floats else "{0}") for name in names)
        if re.search(r"(?is)\bORDER\s+BY\b(?!.*\b(?:LIMIT|FETCH)\b[^()]*$)", unquoted(sql, self.quotes)):
            sql += f"\nLIMIT {2**64 - 1}"  # Without one, MariaDB drops a subquery's order.
        return f"SELECT {columns} FROM ({sql}\n) q", floats

    def _ask_of_null(self, expression: str, query: Query, context: RunContext) -> Any:
        """Evaluate something on a row of nulls that has the query's types: the drivers leave out parts of those."""
        with contextlib.suppress(Exception), self.apart(context) as other:
            text, *values = other.bind(query.whole, query.parameters)
            expression = expression.replace("%", "%%") if values and self._is_mysqlclient else expression
            other.cursor.execute(f"SELECT {expression} FROM (SELECT 1) one LEFT JOIN ({text}\n) q ON FALSE", *values)
            return other.cursor.fetchall()[0][0]
        return None

    def encode(self, frame: pl.DataFrame, table: Table) -> Encoded:
        return Encoded(frame.columns, literal_rows(frame, table))

    def insert(self, target: str, rows: Encoded) -> None:
        for values in rows.data:
            self.cursor.execute(f"INSERT INTO {target} ({self.listed(rows.columns)}) VALUES {values}")
            if self.connection.warning_count() if self._is_mysqlclient else self.cursor.warning_count:
                for _, code, message in self.run("SHOW WARNINGS"):
                    if code == _TRUNCATED:  # Only a note, where it is white space past the bytes that a TEXT holds.
                        raise ValueError(code, message)

    def upsert(self, table: Table, rows: Encoded, keys: Sequence[str], reset: Sequence[Column] = ()) -> None:
        """Not ON DUPLICATE KEY UPDATE, which would overwrite a row that only shares some other unique value."""
        stage, columns = "dataflow_stage", rows.columns
        self.create_stage(stage, table, columns, keys)
        self.insert(stage, rows)
        target, same_key = self.quote_table(table.name), self.listed(keys, "t.{0} = s.{0}", " AND ")
        if changes := self.assignments([name for name in columns if name not in keys], "s.{0}", reset, alias="t."):
            self.run(f"UPDATE {stage} s STRAIGHT_JOIN {target} t ON {same_key} SET {changes}")
        self.run(f"DELETE s FROM {stage} s STRAIGHT_JOIN {target} t ON {same_key}")
        if self.run(f"SELECT 1 FROM {stage} LIMIT 1"):
            self.run(f"INSERT INTO {target} ({self.listed(columns)}) SELECT * FROM {stage}")

    def rehearse(self, table: Table, rows: Encoded, keys: Sequence[str]) -> None:
        """An UPDATE would change each row once. With the row's other values, the duplicate can only be that row."""
        stage, target = "dataflow_stage", self.quote_table(table.name)
        kept = [name for name, column in table.columns.items() if column.default and name not in rows.columns]
        values = ", ".join(filter(None, [self.listed(rows.columns, "s.{0}"), self.listed(kept, "t.{0}")]))
        self.create_stage(stage, table, rows.columns)
        self.insert(stage, rows)
        self.run("SAVEPOINT rehearsal")
        self.run(
            f"INSERT INTO {target} ({self.listed([*rows.columns, *kept])}) SELECT {values} "
            f"FROM {stage} s STRAIGHT_JOIN {target} t ON {self.listed(keys, 't.{0} = s.{0}', ' AND ')} "
            f"ON DUPLICATE KEY UPDATE {self.listed(rows.columns, '{0} = s.{0}')}"
        )
        self.run("ROLLBACK TO SAVEPOINT rehearsal")

    def create_stage(self, stage: str, table: Table, columns: Sequence[str], unique: Sequence[str] = ()) -> None:
        self.run(f"DROP TEMPORARY TABLE IF EXISTS {stage}")
        source = f"SELECT {self.listed(columns)} FROM {self.quote_table(table.name)} LIMIT 0"
        self.run(f"CREATE TEMPORARY TABLE {stage} {f'(UNIQUE ({self.listed(unique)}))' if unique else ''} {source}")


def _drop_if_unused(cursor: Any, target: str) -> None:
    """Another task may have begun to load it."""
    cursor.execute("SET lock_wait_timeout = 2")
    cursor.execute(f"LOCK TABLES {target} WRITE")
    cursor.execute(f"SELECT 1 FROM {target} LIMIT 1")
    if not cursor.fetchall():
        cursor.execute(f"DROP TABLE {target}")
