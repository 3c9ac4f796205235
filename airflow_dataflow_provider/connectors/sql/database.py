"""How the components of one run share a database without a deadlock.

Destinations that publish together have one `Transaction`. A server cannot see that a lock's holder and its waiter are
two transactions of one flow, so a thread watches for that.
"""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Generator, Hashable
from typing import Self

import polars as pl

from airflow_dataflow_provider.connectors.sql.dialects.base import Dialect
from airflow_dataflow_provider.connectors.sql.dialects.server import Server
from airflow_dataflow_provider.connectors.sql.table import Table, TableName
from airflow_dataflow_provider.connectors.sql.transaction import Transaction, holding
from airflow_dataflow_provider.engine import Output, Page, RunContext

_WATCH_SECONDS = 1.0


class Database:
    """One database, as one run uses it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.readers: list[Reader] = []
        self._transactions: dict[Hashable, Transaction] = {}
        self._closed = threading.Event()
        self._watcher: threading.Thread | None = None

    @classmethod
    def of(cls, dialect: Dialect, context: RunContext) -> Database:
        return context.shared(("database", dialect.identity), lambda: contextlib.closing(cls()))

    def transaction(self, group: str, dialect: Dialect) -> Transaction:
        if dialect.exclusive:
            return self._transactions.setdefault(group, Transaction(dialect, group, self.lock, self.make_way))
        new = Transaction(dialect, f"{dialect.settings.conn_id} {group}", threading.Lock())
        transaction = self._transactions.setdefault(new.name, new)
        with self.lock:
            if isinstance(dialect, Server) and len(self._transactions) > 1 and self._watcher is None:
                self._watcher = threading.Thread(target=self._watch, name="dataflow-locks", daemon=True)
                self._watcher.start()
        return transaction

    def make_way(self, writer: Transaction | None) -> None:
        """An SQLite file has room for one writer, or else for readers. Call this with the lock held.

        Other transactions are rolled back, to be redone at their next turn. Readers set their remaining rows aside.
        """
        for transaction in list(self._transactions.values()):
            if transaction is not writer:
                transaction.roll_back()
        for reader in list(self.readers) if writer else ():
            reader.set_aside()

    def close(self) -> None:
        for transaction in list(self._transactions.values()):
            transaction.abandon()
        self._closed.set()
        if self._watcher is not None:
            self._watcher.join(_WATCH_SECONDS)

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_SECONDS):
            transactions = list(self._transactions.values())
            for transaction in transactions:
                with contextlib.suppress(Exception):  # Without the right to ask, the server's own limit ends the wait.
                    transaction.fail_if_blocked_by(transactions, _WATCH_SECONDS)


def describe_apart(dialect: Dialect, table: str, context: RunContext) -> Table | None:
    """Describe a table on a connection of its own, outside the flow's transaction."""
    database = Database.of(dialect, context)
    with holding(database.lock, context) if dialect.exclusive else contextlib.nullcontext():
        if dialect.exclusive:
            database.make_way(None)
        with context.interruptible(dialect.cancel), contextlib.closing(dialect.connect(context)):
            dialect.begin_reading()
            return dialect.describe(TableName.parse(table), context)


class Reader:
    """An SQLite query's outputs, which another thread can read to the end so that the query lets go of the file."""

    def __init__(self, outputs: Generator[Output, None, None], database: Database, context: RunContext) -> None:
        self._outputs = outputs
        self._spool = context.spool()
        self._aside: deque[Output | Page | BaseException] = deque()
        self._lock = threading.Lock()
        self._wanted = True
        with holding(database.lock, context):
            database.make_way(None)
            database.readers.append(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Output:
        with self._lock:
            item = self._aside.popleft() if self._aside else next(self._outputs)
        if isinstance(item, BaseException):
            raise item
        return self._spool.read(item) if isinstance(item, Page) else item

    def set_aside(self) -> None:
        with self._lock:
            try:
                for output in self._outputs:
                    self._aside.append(self._spool.append(output) if isinstance(output, pl.DataFrame) else output)
                    if not self._wanted:
                        self._outputs.close()
            except BaseException as error:  # It is the reader's to raise.
                self._aside.append(error)
                self._outputs.close()

    def close(self) -> None:
        self._wanted = False
        with self._lock:
            self._outputs.close()
