"""What a dialect does, in plain DB-API calls and standard SQL. Each database's own dialect refines it."""

from __future__ import annotations

import abc
import contextlib
import copy
import logging
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar
from urllib.parse import quote

import polars as pl
import sqlalchemy as sa

from airflow_dataflow_provider.connectors.sql.parameters import STANDARD_QUOTES, bind
from airflow_dataflow_provider.connectors.sql.reading import Query
from airflow_dataflow_provider.connectors.sql.table import Column, Table, TableName
from airflow_dataflow_provider.engine import ColumnError, DataflowError, Output, RunContext

T = TypeVar("T")
Expression = sa.ColumnElement[Any]

ZERO: Expression = sa.literal_column("0")
ONE: Expression = sa.literal_column("1")


class Caller(Protocol):
    """What a dialect needs of a `RunContext`."""

    name: str
    log: Any

    def call(self, call: Callable[[], T]) -> T: ...


class Standalone:
    """A `Caller` where no flow runs: in a command, or once a task has succeeded."""

    name = "dataflow"
    log = logging.getLogger("airflow_dataflow_provider")

    def call(self, call: Callable[[], T]) -> T:
        return call()


class Encoded(NamedTuple):
    """Rows in the form that one database takes."""

    columns: Sequence[str]
    data: Any


class Refusal(NamedTuple):
    """Why the database does not take a row's values."""

    reason: str
    kind: Literal["null", "unique", "foreign key", "range", "other"] = "other"
    subject: str | None = None
    """The column or constraint that it names."""


class Dialect(abc.ABC):
    """One connection. It is used by one thread at a time, except for `cancel`."""

    core: Any
    """The SQLAlchemy dialect that compiles its statements, with `:name` parameters."""
    exclusive = False
    """Whether a transaction that writes locks out every other reader and writer."""
    has_savepoints = True
    has_temporary_tables = True
    checks_each_row = False
    """Whether it checks a foreign key after each row, and not once the statement has ended."""
    ignores_case = True
    name_bytes: int | None = None
    """The longest name, where it cuts longer ones in silence."""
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

    def fingerprint(self) -> Hashable:
        """As `identity`, but asked of the server, which knows itself under any address."""
        return self.identity

    def asset_uri(self, table: TableName) -> str:
        host, port = (self.settings.host or "localhost").rpartition("@")[2], self.settings.port or self.default_port
        path = "/".join(quote(part, safe="") for part in self.asset_path(table) if part)
        return f"{self.settings.conn_type.replace('_', '-')}://{host}{f':{port}' if port else ''}/{path}"

    def asset_path(self, table: TableName) -> Sequence[str | None]:
        return self.settings.schema, *table

    # The connection

    def connect(self, context: Caller) -> Self:
        try:
            self.connection = self.open_connection(context)
        except DataflowError:
            raise
        except Exception as error:
            raise self.unreachable(error) from None
        self.cursor = self.new_cursor()
        return self

    def unreachable(self, error: Exception) -> DataflowError:
        reason = str(error).replace(self.settings.password, "***") if self.settings.password else str(error)
        return DataflowError(
            f"it cannot connect with {self.settings.conn_id!r}. Check that Airflow connection.",
            f"{type(error).__name__}: {reason}",
        )

    @abc.abstractmethod
    def open_connection(self, context: Caller) -> Any:
        """A DB-API connection that does not commit by itself."""

    def new_cursor(self) -> Any:
        return self.connection.cursor()

    def apart(self, context: Caller) -> contextlib.closing[Self]:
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

    def check_rollback(self, table: TableName, context: Caller) -> None:  # noqa: B027
        """Raise, before anything is written, unless a failed load of this table can be taken back."""

    def check_deferred(self) -> None:  # noqa: B027
        """Raise now what the commit would raise."""

    def commit(self) -> None:
        self.connection.commit()

    def lock(self, name: str) -> None:  # noqa: B027
        """Wait for a lock that other tasks take too, and hold it until the commit."""

    # Statements

    def quote(self, name: str) -> str:
        opening, closing = self.hook.escape_word_format.split("{}")
        return f"{opening}{name.replace(closing, closing * 2)}{closing}"

    def quote_table(self, table: TableName) -> str:
        return ".".join(self.quote(part) for part in table if part)

    def listed(self, names: Sequence[str]) -> str:
        return ", ".join(map(self.quote, names))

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

    def compile(self, statement: sa.ClauseElement) -> tuple[str, dict[str, Any]]:
        """The text and parameters for `run`. Bind values with `sa.literal`, which gives each a plain name."""
        compiled = statement.compile(dialect=self.core)
        return str(compiled), dict(compiled.params or {})

    def execute(self, statement: sa.ClauseElement) -> list[Any]:
        sql, parameters = self.compile(statement)
        return self.run(sql, **parameters)

    def change(self, statement: sa.ClauseElement) -> int:
        """Run a statement, and return how many rows it changed."""
        self.execute(statement)
        return max(self.cursor.rowcount, 0)

    def exists(self, query: sa.Select[Any]) -> bool:
        return bool(self.execute(sa.select(sa.case((query.exists(), ONE), else_=ZERO)))[0][0])

    def attempt(self, change: Callable[[], object], *, keep: bool = True) -> Refusal | None:
        """Make a change, or else take it back and return why the database refuses its values."""
        if self.has_savepoints:
            self.savepoint("set")
        refusal = None
        try:
            change()
        except Exception as error:
            if (refusal := self.refusal(error)) is None:
                raise
            if not self._takes_back():
                raise DataflowError(
                    "the database refused a row, and its transaction cannot go on after that. "
                    "Fix the row, or have a Validate reject such rows first.",
                    f"Reason: {refusal.reason}",
                ) from error
        if refusal is None and not keep:
            self.savepoint("roll back")
        if self.has_savepoints:
            self.savepoint("release")
        return refusal

    def _takes_back(self) -> bool:
        """Some errors, and some drivers, roll back the whole transaction. Its savepoint is then gone."""
        with contextlib.suppress(Exception):
            if self.has_savepoints:
                self.savepoint("roll back")
                return True
        return False

    def savepoint(self, action: str) -> None:
        verb = {"set": "", "roll back": "ROLLBACK TO ", "release": "RELEASE "}[action]
        self.cursor.execute(f"{verb}SAVEPOINT dataflow")

    def refusal(self, error: Exception) -> Refusal | None:
        """None if the error is not about a row's values."""
        kinds = {kind.__name__ for kind in type(error).__mro__}
        return Refusal(str(error)) if kinds & {"IntegrityError", "DataError", "OverflowError"} else None

    def is_forbidden(self, error: Exception) -> bool:
        """Whether the error is about a missing privilege."""
        return False

    def grantee(self) -> str:
        """This connection's user, as GRANT names it."""
        return self.quote(self.settings.login or "its user")

    # Tables

    @abc.abstractmethod
    def describe(self, name: TableName, context: Caller) -> Table | None:
        """None if there is no such table."""

    def schemas_with(self, table: str) -> list[str | None]:
        """The schemas that have a table of this name."""
        rows = self.run("SELECT table_schema FROM information_schema.tables WHERE table_name = :name", name=table)
        return [schema for (schema,) in rows]

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if self.name_bytes is not None and len(name.encode()) > self.name_bytes:
                raise ColumnError(
                    f"the name {name!r} is longer than the {self.name_bytes} bytes that the database keeps. Shorten it."
                )

    def type_name(self, dtype: pl.DataType, *, is_key: bool) -> str | None:
        if isinstance(dtype, pl.Decimal):
            return f"DECIMAL({dtype.precision},{dtype.scale})"
        if isinstance(dtype, pl.Categorical | pl.Enum):
            return self.type_name(pl.String(), is_key=is_key)
        return self.type_names.get("zoned" if getattr(dtype, "time_zone", None) else dtype.base_type())

    def definition(self, table: TableName, schema: Mapping[str, pl.DataType], keys: Sequence[str]) -> str:
        self.check_names([table.name, *schema])
        parts = []
        for name, dtype in schema.items():
            if (declared := self.type_name(dtype, is_key=name in keys)) is None:
                raise ColumnError(f"it has no column type for {name!r} ({dtype}). Convert it, or create the table.")
            parts.append(f"{self.quote(name)} {declared}{' NOT NULL' if name in keys else ''}")
        if keys:
            parts.append(f"PRIMARY KEY ({self.listed(keys)})")
        return f"CREATE TABLE {self.quote_table(table)} ({', '.join(parts)})"

    def create(self, table: TableName, definition: str, context: Caller) -> None:
        """Create the table of this transaction's load."""
        self.create_lasting(table, definition, context)

    def create_lasting(self, table: TableName, definition: str, context: Caller) -> bool:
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

    def temporary(self, query: sa.Select[Any], index: Sequence[Column] = ()) -> TableName:
        """A table that lasts as long as the transaction, with a query's columns and rows."""
        name = f"dataflow_{uuid.uuid4().hex[:16]}"
        sql, parameters = self.compile(query)
        self.create_temporary(name, sql, parameters, index)
        return TableName(None, name)

    def create_temporary(self, name: str, query: str, parameters: Mapping[str, Any], index: Sequence[Column]) -> None:
        self.run(f"CREATE TEMPORARY TABLE {name} AS {query}", **parameters)
        if index:
            self.run(f"CREATE INDEX {name}_index ON {name} ({self.listed([column.name for column in index])})")

    def no_rows(self, query: sa.Select[Any]) -> sa.Select[Any]:
        """For `temporary`: the query's columns, each of which takes nulls."""
        return query.where(ONE == ZERO)

    def analyze(self, table: TableName, columns: Sequence[str]) -> None:  # noqa: B027
        """Tell the planner what a temporary table now holds."""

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

    def comparable(self, value: Expression, column: Column) -> Expression:
        """A value for this column, in the form in which to compare it with the column's."""
        return value

    def key(self, value: Expression, column: Column) -> Expression:
        """A staged key, in the form in which it equals another wherever the table's index finds them equal."""
        return value

    def differs(self, old: Expression, new: Expression, column: Column) -> Expression:
        """Whether storing `new` would change anything, even if only a letter's case."""
        return old.is_distinct_from(new)

    def align_keys(self, stage: Table, table: Table, keys: Sequence[str]) -> None:  # noqa: B027
        """Respell the staged keys that the table holds in another spelling."""

    def parameter(self, value: pl.Series, table: Table) -> Any:
        """One fitted value, as a parameter that equals it once it is loaded."""
        return value[0]

    def encode(self, frame: pl.DataFrame, table: Table) -> Encoded:
        """Does not touch the connection, so that it can run beside a statement."""
        return Encoded(frame.columns, frame.rows())

    def insert(self, table: TableName, rows: Encoded) -> None:
        """Fill a table in the fastest way."""
        names = [f"v{place}" for place in range(len(rows.columns))]
        sql = f"INSERT INTO {self.quote_table(table)} ({self.listed(rows.columns)}) VALUES (:{', :'.join(names)})"
        self.cursor.executemany(self.bind(sql, dict.fromkeys(names))[0], rows.data)

    def is_spent(self, table: Table, column: Column) -> bool:
        """Whether an identity column has run out of numbers."""
        return False

    def advance_identity(self, table: Table, column: Column) -> None:  # noqa: B027
        """Make an identity column's next number greater than all that it holds."""
