"""How the components of one run share a database without waiting on each other for good.

Destinations that publish together have one `Transaction`, and take turns on it. No turn lasts across a wait for
another component. A server cannot see that a lock's holder and its waiter are one flow, so a thread watches for that.

An SQLite file has room for one writer or else for readers, so there each turn first clears the way: readers set their
remaining rows aside, and another open transaction is rolled back, to be redone at its next turn.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Generator, Hashable, Iterator
from typing import Protocol, Self

import polars as pl

from airflow_dataflow_provider.connectors.sql.dialects.base import Database
from airflow_dataflow_provider.connectors.sql.dialects.server import Server
from airflow_dataflow_provider.engine import DataflowError, Output, Page, RunContext

_WATCH_SECONDS = 1.0


class Member(Protocol):
    """One destination's part in a transaction."""

    def redo(self) -> None: ...

    def before_commit(self) -> None: ...


class Site:
    """One database, as one run uses it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.transactions: dict[Hashable, Transaction] = {}
        self.readers: list[Reader] = []
        self.queries: list[str] = []
        self._closed = threading.Event()
        self._watcher: threading.Thread | None = None

    @classmethod
    def of(cls, database: Database, context: RunContext) -> Site:
        return context.shared(("database", database.identity), lambda: contextlib.closing(cls()))

    def transaction(self, group: Hashable, database: Database) -> Transaction:
        key = group if database.exclusive else (group, database.settings.conn_id)
        transaction = self.transactions.setdefault(key, Transaction(database, self))
        if isinstance(database, Server) and len(self.transactions) > 1:
            with self.lock:
                if self._watcher is None:
                    self._watcher = threading.Thread(target=self._watch, name="dataflow-locks", daemon=True)
                    self._watcher.start()
        return transaction

    def roll_back_others(self, kept: Transaction | None = None) -> None:
        for transaction in list(self.transactions.values()):
            if transaction is not kept:
                transaction.roll_back()

    def close(self) -> None:
        for transaction in list(self.transactions.values()):
            transaction.abandon()
        self._closed.set()
        if self._watcher is not None:
            self._watcher.join(_WATCH_SECONDS)

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_SECONDS):
            transactions = list(self.transactions.values())
            for transaction in transactions:
                with contextlib.suppress(Exception):  # Without the right to ask, the server's own limit ends the wait.
                    transaction.fail_if_blocked_by(transactions)


class Transaction:
    def __init__(self, database: Database, site: Site) -> None:
        self.database = database
        self.members: list[Member] = []
        self.failure: BaseException | None = None
        self.committed = False
        self.user = ""
        """The destination that had the last turn."""
        self._site = site
        self._lock = site.lock if database.exclusive else threading.Lock()
        self._turn: tuple[float, RunContext] | None = None
        self._blocked: DataflowError | None = None
        self._spoilt = False

    @contextlib.contextmanager
    def turn(self, context: RunContext) -> Iterator[None]:
        """Have the connection, with the work of all `members` on it. An error rolls all of it back."""
        with _holding(self._lock, context), context.interruptible(self.database.cancel):
            try:
                self._turn, self._blocked, self.user = (time.monotonic(), context), None, context.name
                self._resume(context)
                yield
            except BaseException as error:
                self.failure, self._spoilt = self.failure or self._blocked or error, True
                if self._blocked is not None:
                    raise self._blocked from None
                raise
            finally:
                self._turn = None
                if self._spoilt:
                    self.roll_back()

    def fail_if_blocked_by(self, transactions: list[Transaction]) -> None:
        """From another thread: end a turn that waits for a lock of one of these, which may wait for it in turn."""
        turn, database = self._turn, self.database
        rivals = {
            each.database.session: each.user
            for each in transactions
            if each is not self and isinstance(each.database, Server) and each.database.connection is not None
        }
        if turn is None or time.monotonic() - turn[0] < _WATCH_SECONDS or not rivals:
            return
        assert isinstance(database, Server)
        with database.apart(turn[1]) as other:
            holders = [rivals[session] for session in other.blockers(database) if session in rivals]
        if holders and self._turn is turn:
            self._blocked = DataflowError(
                f"it waits for a lock that {holders[0]} holds in another transaction of this flow. "
                "Give both the same conn_id= and publish=, or make this one wait for one that publishes early."
            )
            database.cancel()

    def commit(self, context: RunContext) -> None:
        if not self.committed:
            with self.turn(context):
                for member in reversed(self.members):
                    member.before_commit()
                self.database.commit()
                self.committed = True
                self.database.close()

    def abandon(self, member: Member | None = None) -> None:
        """Drop the work done so far, and `member` for good. It never blocks: a turn that is under way sees to it."""
        self.members = [each for each in self.members if each is not member]
        self._spoilt = True
        if self._lock.acquire(blocking=False):
            try:
                self.roll_back()
            finally:
                self._lock.release()

    def roll_back(self) -> None:
        """Only with the lock held."""
        self._spoilt = False
        if self.database.connection is not None:
            self.database.close()

    def _resume(self, context: RunContext) -> None:
        database = self.database
        if self._spoilt:
            self.roll_back()
        if database.exclusive:
            self._site.roll_back_others(self)
            for reader in list(self._site.readers):
                reader.set_aside()
        if database.connection is None:
            database.connect(context).begin()
            for member in self.members:
                member.redo()


class Reader:
    """A query's outputs, which another thread can read to the end so that the query lets go of the file."""

    def __init__(self, outputs: Generator[Output, None, None], site: Site, context: RunContext) -> None:
        self._outputs = outputs
        self._spool = context.spool()
        self._aside: deque[Output | Page | BaseException] = deque()
        self._lock = threading.Lock()
        self._wanted = True
        with _holding(site.lock, context):
            site.roll_back_others()
            site.readers.append(self)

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


@contextlib.contextmanager
def _holding(lock: threading.Lock, context: RunContext) -> Iterator[None]:
    while not lock.acquire(timeout=0.05):
        context.check()
    try:
        yield
    finally:
        lock.release()
