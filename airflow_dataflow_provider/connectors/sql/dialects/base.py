"""What every database does, in plain DB-API calls and standard SQL. Each database's own file refines it."""

from __future__ import annotations

import abc
import contextlib
import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self
from urllib.parse import quote

import polars as pl

from airflow_dataflow_provider.connectors.sql.parameters import STANDARD_QUOTES, bind
from airflow_dataflow_provider.connectors.sql.reading import Query
from airflow_dataflow_provider.connectors.sql.table import Column, Table, TableName
from airflow_dataflow_provider.engine import ColumnError, DataflowError, Output, RunContext


class Encoded(NamedTuple):
    """Rows in the form that one database takes."""

    columns: Sequence[str]
    data: Any


class Database(abc.ABC):
    """One connection. It is used by one thread at a time, except for `cancel`."""

    exclusive = False
    """Whether a transaction that writes locks out every other reader and writer."""
    has_savepoints = True
    ignores_case = True
    default_port: int | None = None
    quotes = STANDARD_QUOTES
    type_names: ClassVar[Mapping[Any, str]] = {
        **dict.fromkeys([pl.Int8, pl.Int16, pl.UInt8], "SMALLINT"),
        **dict.fromkeys([pl.Int32, pl.UInt16], "INTEGER"),
        **dict.fromkeys([pl.Int64, pl.UInt32], "BIGINT"),
        **dict.fromkeys([pl.UInt64, pl.Int128], "DECIMAL(38,0)"),
        **dict.fromkeys([pl.Float32, pl.Float64], "DOUBLE PRECISION"),
        pl.String: "VARCHAR(4000)",
        pl.Boolean: "BOOLEAN",
        pl.Binary: "BLOB",
        pl.Date: "DATE",
        pl.Time: "TIME",
        pl.Datetime: "TIMESTAMP",
        "zoned": "TIMESTAMP WITH TIME ZONE",
    }

    def __init__(self, hook: Any) -> None:
        """Runs where calls to Airflow are safe, and opens nothing."""
        self.hook = hook
        self.settings = hook.connection
        self.connection: Any = None
        self.cursor: Any = None

    @property
    def identity(self) -> Hashable:
        """The same for two connections to one database."""
        return self.settings.host, self.settings.port or self.default_port, self.settings.schema

    def asset_uri(self, table: TableName) -> str:
        host, port = (self.settings.host or "localhost").rpartition("@")[2], self.settings.port or self.default_port
        path = "/".join(quote(part, safe="") for part in self.asset_path(table) if part)
        return f"{self.settings.conn_type.replace('_', '-')}://{host}{f':{port}' if port else ''}/{path}"

    def asset_path(self, table: TableName) -> Sequence[str | None]:
        return self.settings.schema, *table

    # The connection

    def connect(self, context: RunContext) -> Self:
        try:
            self.connection = self.open_connection(context)
        except DataflowError:
            raise
        except Exception as error:
            reason = str(error).replace(self.settings.password, "***") if self.settings.password else str(error)
            raise DataflowError(
                f"it cannot connect with {self.settings.conn_id!r}. Check that Airflow connection.",
                f"{type(error).__name__}: {reason}",
            ) from None
        self.cursor = self.new_cursor()
        return self

    @abc.abstractmethod
    def open_connection(self, context: RunContext) -> Any:
        """A DB-API connection that does not commit by itself."""

    def new_cursor(self) -> Any:
        return self.connection.cursor()

    def apart(self, context: RunContext) -> contextlib.closing[Self]:
        """A second connection, outside this one's transaction."""
        return contextlib.closing(copy.copy(self).connect(context))

    @abc.abstractmethod
    def cancel(self) -> None:
        """Interrupt the running statement, from another thread."""

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if self.cursor is not connection:
            with contextlib.suppress(Exception):  # An unfinished statement would keep the connection open.
                self.cursor.close()
        for step in ("rollback", "close"):  # Some drivers commit on close.
            with contextlib.suppress(Exception):
                getattr(connection, step)()

    @abc.abstractmethod
    def begin(self) -> None:
        """Start a transaction that writes."""

    def begin_reading(self) -> None:  # noqa: B027
        """Start a transaction that only reads."""

    def commit(self) -> None:
        self.connection.commit()

    def lock(self, name: str, part: str = "") -> None:  # noqa: B027
        """Wait for, and hold until the commit, a lock that other tasks take too: on a whole, or at least on a part."""

    # Statements

    def quote(self, name: str) -> str:
        opening, closing = self.hook.escape_word_format.split("{}")
        return f"{opening}{name.replace(closing, closing * 2)}{closing}"

    def quote_table(self, table: TableName) -> str:
        return ".".join(self.quote(part) for part in table if part)

    def listed(self, names: Sequence[str], form: str = "{0}", joint: str = ", ") -> str:
        """`form` for each column: {0} is its quoted name, and {1} its place, which names its parameter."""
        return joint.join(form.format(self.quote(name), place) for place, name in enumerate(names))

    @property
    def placeholder(self) -> str:
        return str(self.hook.placeholder)

    def bind(self, sql: str, parameters: Mapping[str, Any]) -> tuple[Any, ...]:
        """The arguments for a cursor's `execute`."""
        return bind(sql, parameters, self.quotes, self.placeholder)

    def run(self, sql: str, /, **parameters: Any) -> list[Any]:
        """Run one statement, and return its rows."""
        self.cursor.execute(*self.bind(sql, parameters))
        return list(self.cursor.fetchall()) if self.cursor.description else []

    def attempt(self, change: Callable[[], object]) -> str | None:
        """Make a change, or else take it back and return why the database refuses its values."""
        if self.has_savepoints:
            self.cursor.execute("SAVEPOINT dataflow")
        reason = None
        try:
            change()
        except Exception as error:
            if (reason := self.refusal(error)) is None:
                raise
            try:
                self.take_back()
            except Exception:
                raise error from None
        if self.has_savepoints:
            self.cursor.execute("RELEASE SAVEPOINT dataflow")
        return reason

    def take_back(self) -> None:
        self.cursor.execute("ROLLBACK TO SAVEPOINT dataflow")

    def refusal(self, error: Exception) -> str | None:
        """The reason, if the error is about a row's values."""
        kinds = {kind.__name__ for kind in type(error).__mro__}
        return str(error) if kinds & {"IntegrityError", "DataError", "OverflowError"} else None

    # Tables

    @abc.abstractmethod
    def describe(self, name: TableName, context: RunContext) -> Table | None:
        """None if there is no such table."""

    def type_name(self, dtype: pl.DataType, *, is_key: bool) -> str | None:
        if isinstance(dtype, pl.Decimal):
            return f"DECIMAL({dtype.precision},{dtype.scale})"
        if isinstance(dtype, pl.Categorical | pl.Enum | pl.Null):
            return self.type_name(pl.String(), is_key=is_key)
        return self.type_names.get("zoned" if getattr(dtype, "time_zone", None) else dtype.base_type())

    def definition(self, table: TableName, schema: Mapping[str, pl.DataType], keys: Sequence[str]) -> str:
        parts = []
        for name, dtype in schema.items():
            if (declared := self.type_name(dtype, is_key=name in keys)) is None:
                raise ColumnError(f"it has no column type for {name!r} ({dtype}). Convert it, or create the table.")
            parts.append(f"{self.quote(name)} {declared}{' NOT NULL' if name in keys else ''}")
        if keys:
            parts.append(f"PRIMARY KEY ({self.listed(keys)})")
        return f"CREATE TABLE {self.quote_table(table)} ({', '.join(parts)})"

    def create(self, table: TableName, definition: str, context: RunContext) -> None:
        """Create the table of this transaction's load."""
        self.create_lasting(table, definition, context)

    def create_lasting(self, table: TableName, definition: str, context: RunContext) -> bool:
        """Create a table on a connection apart, since that may commit. False if another task got there first."""
        with self.apart(context) as other:
            try:
                other.run(definition)
                other.commit()
            except Exception:
                if self.describe(table, context) is None:
                    raise
                return False
        return True

    def create_stage(self, stage: str, table: Table, columns: Sequence[str], unique: Sequence[str] = ()) -> None:
        """An empty temporary table with some of a table's columns."""
        source = f"SELECT {self.listed(columns)} FROM {self.quote_table(table.name)} WHERE 1 = 0"
        self.run(f"CREATE TEMPORARY TABLE {stage} AS {source}")
        self.run(f"CREATE UNIQUE INDEX {stage}_key ON {stage} ({self.listed(unique)})")

    # Reading

    def select_list(self, table: Table) -> str:
        return "*"

    def hash_of(self, column: str) -> str:
        """SQL for a whole number that depends on the column's value alone. Here the column has to be one."""
        return column

    def remainder(self, number: str, count: int) -> str:
        return f"ABS(MOD({number}, {count}))"

    def share(self, sql: str, key: Sequence[str], index: int, count: int) -> str:
        """By the key's value alone. Bounds taken from the data would move between one share's read and another's."""
        hashes = [self.hash_of(f"whole.{self.quote(name)}") for name in key]
        total = " + ".join(f"COALESCE({self.remainder(each, count)}, 0)" for each in hashes)
        return f"SELECT * FROM ({sql}\n) whole WHERE {self.remainder(total, count)} = {index}"

    @abc.abstractmethod
    def read(self, query: Query, context: RunContext) -> Iterator[Output]:
        """Stream a query's rows."""

    # Writing

    def equals(self, column: Column, parameter: str) -> str:
        return f"{self.quote(column.name)} = {parameter}"

    def parameter(self, value: pl.Series, table: Table) -> Any:
        """One fitted value, as a parameter that equals it once it is loaded."""
        return value[0]

    def encode(self, frame: pl.DataFrame, table: Table) -> Encoded:
        """Does not touch the connection, so that it can run beside a statement."""
        return Encoded(frame.columns, frame.rows())

    def insert(self, target: str, rows: Encoded) -> None:
        self.cursor.executemany(self._insert_statement(target, rows.columns), rows.data)

    def upsert(self, table: Table, rows: Encoded, keys: Sequence[str], reset: Sequence[Column] = ()) -> None:
        """Update the row that has each row's keys, with `reset` back at their defaults, or else insert it."""
        target, others = self.quote_table(table.name), [name for name in rows.columns if name not in keys]
        places = {f"k{place}": rows.columns.index(name) for place, name in enumerate(keys)}
        places |= {f"v{place}": rows.columns.index(name) for place, name in enumerate(others)}
        where = self.listed(keys, "{0} = :k{1}", " AND ")
        find, find_places = self.bind(f"SELECT 1 FROM {target} WHERE {where}", places)
        changes = self.assignments(others, ":v{1}", reset)
        update, update_places = self.bind(f"UPDATE {target} SET {changes} WHERE {where}", places)
        insert, cursor = self._insert_statement(target, rows.columns), self.cursor
        for row in rows.data:
            cursor.execute(find, [row[place] for place in find_places])
            if not cursor.fetchall():
                cursor.execute(insert, row)
            elif changes:
                cursor.execute(update, [row[place] for place in update_places])

    def assignments(self, names: Sequence[str], value: str, reset: Sequence[Column], alias: str = "") -> str:
        defaults = [f"{alias}{self.quote(column.name)} = {column.default}" for column in reset]
        return ", ".join(filter(None, [self.listed(names, f"{alias}{{0}} = {value}"), *defaults]))

    def _insert_statement(self, target: str, columns: Sequence[str]) -> str:
        sql = f"INSERT INTO {target} ({self.listed(columns)}) VALUES ({self.listed(columns, ':v{1}')})"
        return self.bind(sql, {f"v{place}": None for place in range(len(columns))})[0]
