"""SQLite, through the standard library's driver."""

from __future__ import annotations

import contextlib
import itertools
import os
import sqlite3
import time
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import quote, unquote, urlsplit

import polars as pl

from airflow_dataflow_provider.compute.types.digits import FLOAT_DIGITS
from airflow_dataflow_provider.connectors.sql.dialects.base import Database, Encoded
from airflow_dataflow_provider.connectors.sql.dialects.sqlite.values import (
    EXACT_DECIMAL,
    declared_column,
    sampled_dtype,
    stored_parameter,
    stored_values,
)
from airflow_dataflow_provider.connectors.sql.parameters import STANDARD_QUOTES, bind
from airflow_dataflow_provider.connectors.sql.reading import (
    Query,
    Values,
    fetch_rows,
    result_schema,
    rows_to_outputs,
)
from airflow_dataflow_provider.connectors.sql.table import Column, Reference, Table, TableName
from airflow_dataflow_provider.engine import DataflowError, Output, RunContext

_LOCK_SECONDS = 600
_COMMIT_SECONDS = 60
_ROWS_IN_A_STATEMENT = 100
_SAMPLES = {"integer": 0, "real": 0.0, "text": "", "blob": b""}


class Sqlite(Database):
    exclusive = True
    placeholder = "?"
    quotes = rf"{STANDARD_QUOTES}|\[[^\]]*\]"
    type_names: ClassVar = {
        **Database.type_names,
        **dict.fromkeys([pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32], "BIGINT"),
        **dict.fromkeys([pl.UInt64, pl.Int128], f"{EXACT_DECIMAL}(38,0)"),
        **dict.fromkeys([pl.String, pl.List, pl.Array, pl.Struct, pl.Duration], "TEXT"),
    }

    def __init__(self, hook: Any) -> None:
        super().__init__(hook)
        self._uri = hook.get_uri().replace("sqlite:///", "file:")
        self._path = os.path.realpath(unquote(urlsplit(self._uri).path))
        self._cancelled = False

    @property
    def identity(self) -> Hashable:
        return self._path

    def asset_uri(self, table: TableName) -> str:
        return f"sqlite://{quote(self._path)}/{quote(table.name, safe='')}"

    def open_connection(self, context: RunContext) -> sqlite3.Connection:
        # The hook's own connection is tied to one thread, and its wait for a lock cannot be interrupted.
        connection = sqlite3.connect(self._uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA foreign_keys = ON")
        connection.create_function("dataflow_hash", 1, lambda value: zlib.crc32(repr(value).encode()))
        connection.set_progress_handler(lambda: self._cancelled, 1_000_000)
        return connection

    def cancel(self) -> None:
        self._cancelled = True

    def begin(self) -> None:
        self._when_unlocked("BEGIN IMMEDIATE", _LOCK_SECONDS)
        if not self.run("PRAGMA database_list")[0][2]:
            raise DataflowError(f"{self.settings.conn_id!r} names no file, so its rows would be lost. Set its host.")

    def begin_reading(self) -> None:
        self.run("BEGIN")
        self._when_unlocked("SELECT count(*) FROM sqlite_master", _LOCK_SECONDS)

    def commit(self) -> None:
        self._when_unlocked("COMMIT", _COMMIT_SECONDS)

    def _when_unlocked(self, sql: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                self.run(sql)
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or self._cancelled:
                    raise
                if time.monotonic() > deadline:
                    raise DataflowError(f"another program has kept {self._path} locked for {seconds} s.") from error
            time.sleep(0.02)

    def bind(self, sql: str, parameters: Mapping[str, Any]) -> tuple[Any, ...]:
        text, *values = super().bind(sql, parameters)
        return text, *([stored_parameter(value) for value in each] for each in values)

    def describe(self, name: TableName, context: RunContext) -> Table | None:
        place = {"table": name.name, "schema": name.schema or "main"}
        described = self.run("SELECT * FROM pragma_table_xinfo(:table, :schema)", **place)
        if not described:
            return None
        columns = {
            column: replace(declared_column(column, declared), default=None if hidden else default or "NULL")
            for _, column, declared, _, default, _, hidden in described
        }
        primary_key = [row[1] for row in sorted(described, key=lambda row: row[5]) if row[5]]
        indexed = self.run(
            "SELECT i.name, c.name FROM pragma_index_list(:table, :schema) i, pragma_index_info(i.name, :schema) c "
            'WHERE i."unique" AND NOT i.partial',
            **place,
        )
        unique = [[row[1] for row in rows] for _, rows in itertools.groupby(indexed, lambda row: row[0])]
        foreign = self.run(
            'SELECT t.name, k.id, k.on_delete, k."to" FROM sqlite_master t, pragma_foreign_key_list(t.name) k '
            "WHERE t.type = 'table' AND k.\"table\" = :table COLLATE NOCASE",
            **place,
        )
        spelt = {column.lower(): column for column in columns}
        references = []
        for (child, _, action), rows in itertools.groupby(foreign, lambda row: row[:3]):
            key = [spelt[row[3].lower()] for row in rows if row[3]] or primary_key
            references.append(Reference(child, key, action[0] in "CS", child.lower() == name.name.lower()))
        name = TableName(None, name.name) if name.schema == "main" else name
        return Table(name, columns, primary_key, [primary_key, *unique], references)

    def type_name(self, dtype: pl.DataType, *, is_key: bool) -> str | None:
        if isinstance(dtype, pl.Decimal) and dtype.precision > FLOAT_DIGITS:
            return f"{EXACT_DECIMAL}({dtype.precision},{dtype.scale})"
        return super().type_name(dtype, is_key=is_key)

    def create_lasting(self, table: TableName, definition: str, context: RunContext) -> bool:
        """Within the transaction after all, since the file has room for no second writer."""
        self.run(definition)
        return True

    def hash_of(self, column: str) -> str:
        return f"dataflow_hash({column})"

    def remainder(self, number: str, count: int) -> str:
        return f"({number}) % {count}"

    def read(self, query: Query, context: RunContext) -> Iterator[Output]:
        sql, parameters, wanted, whole = query
        declared = self._declared_types(whole, parameters)
        with contextlib.closing(self.connection.execute(*self.bind(sql, parameters))) as cursor:
            chunks = fetch_rows(cursor)
            head = list(itertools.islice(chunks, 2))
            names = [entry[0] for entry in cursor.description]
            declared = declared or [Column(name) for name in names]
            dtypes = [wanted.get(name) or declared[place].dtype for place, name in enumerate(names)]
            is_known = all(dtypes) or (len(head) == 1 and sql == whole)
            samples = head[0] if is_known else self._samples(whole, parameters, dtypes, head[0])
            columns = [
                (name, dtype or sampled_dtype(samples[place :: len(names)], declared[place]))
                for place, (name, dtype) in enumerate(zip(names, dtypes, strict=True))
            ]
            yield from rows_to_outputs(itertools.chain(head, chunks), result_schema(columns, wanted))

    def _declared_types(self, sql: str, parameters: Mapping[str, Any]) -> list[Column]:
        """The driver does not pass them on, but a view has them."""
        try:
            self.run(f"CREATE TEMPORARY VIEW dataflow_query AS {bind(sql, parameters, self.quotes, 'NULL')[0]}")
            described = self.run("PRAGMA temp.table_info(dataflow_query)")
        except sqlite3.OperationalError:
            return []
        return [declared_column(name, declared) for _, name, declared, *_ in described]

    def _samples(self, sql: str, parameters: Mapping[str, Any], dtypes: Sequence[object], first: Values) -> Values:
        """Rows with every kind of value that the undeclared columns hold, which takes a pass of its own."""
        names = [f"c{place}" for place in range(len(dtypes))]
        kinds = ["NULL" if dtype else f"typeof({name})" for name, dtype in zip(names, dtypes, strict=True)]
        text, *values = self.bind(sql, parameters)
        rows = f"WITH dataflow_rows({', '.join(names)}) AS ({text}\n)"
        query = f"{rows} SELECT DISTINCT {', '.join(kinds)} FROM dataflow_rows"
        try:
            return [_SAMPLES.get(kind) for row in self.connection.execute(query, *values) for kind in row]
        except sqlite3.OperationalError:  # A PRAGMA cannot stand in a subquery.
            return first

    def encode(self, frame: pl.DataFrame, table: Table) -> Encoded:
        width = frame.width
        values: list[Any] = [None] * (frame.height * width)
        for place, series in enumerate(frame):
            values[place::width] = stored_values(series.alias(""), table.columns[series.name])
        return Encoded(frame.columns, values)

    def equals(self, column: Column, parameter: str) -> str:
        """Each program spells a date in its own way."""
        if isinstance(column.dtype, pl.Date | pl.Datetime):
            return f"julianday({self.quote(column.name)}) = julianday({parameter})"
        return super().equals(column, parameter)

    def parameter(self, value: pl.Series, table: Table) -> Any:
        return self.encode(value.to_frame(), table).data[0]

    def insert(self, target: str, rows: Encoded) -> None:
        """Many rows to a statement, which takes SQLite half the time."""
        width, values = len(rows.columns), rows.data
        most = max(
            1, min(_ROWS_IN_A_STATEMENT, self.connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width)
        )
        step = most * width
        whole = len(values) // step * step
        start, row = f"INSERT INTO {target} ({self.listed(rows.columns)}) VALUES ", f"({', '.join('?' * width)})"
        if whole:
            groups = (values[first : first + step] for first in range(0, whole, step))
            self.cursor.executemany(start + ", ".join([row] * most), groups)
        self.cursor.executemany(start + row, _in_rows(values[whole:], width))

    def upsert(self, table: Table, rows: Encoded, keys: Sequence[str], reset: Sequence[Column] = ()) -> None:
        super().upsert(table, rows._replace(data=_in_rows(rows.data, len(rows.columns))), keys, reset)


def _in_rows(values: list[Any], width: int) -> Iterator[tuple[Any, ...]]:
    return zip(*[iter(values)] * width, strict=True)
