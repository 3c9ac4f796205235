"""How the components of one run share a database without waiting on each other for good.

Destinations that publish together have one `Transaction`, and take turns on it. No turn lasts across a wait for
another component. An SQLite file has room for one writer or else for readers, so there each turn first clears the way:
readers set their remaining rows aside, and another open transaction is rolled back, to be redone at its next turn.
"""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Generator, Hashable, Iterator
from typing import Protocol, Self

import polars as pl

from airflow_dataflow_provider.databases.database import Database
from airflow_dataflow_provider.engine import Output, Page, RunContext

_LOCK_SECONDS = 3600
_RIVAL_LOCK_SECONDS = 30
"""A server cannot see that a lock's holder and its waiter are one flow, so this limit stands in for its check."""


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

    @classmethod
    def of(cls, database: Database, context: RunContext) -> Site:
        return context.shared(("database", database.identity), lambda: contextlib.closing(cls()))

    def transaction(self, group: Hashable, database: Database) -> Transaction:
        key = group if database.exclusive else (group, database.settings.conn_id)
        return self.transactions.setdefault(key, Transaction(database, self))

    def roll_back_others(self, kept: Transaction | None = None) -> None:
        for transaction in list(self.transactions.values()):
            if transaction is not kept:
                transaction.roll_back()

    def close(self) -> None:
        for transaction in list(self.transactions.values()):
            transaction.abandon()


class Transaction:
    def __init__(self, database: Database, site: Site) -> None:
        self.database = database
        self.members: list[Member] = []
        self.failure: BaseException | None = None
        self.committed = False
        self._site = site
        self._lock = site.lock if database.exclusive else threading.Lock()
        self._lock_seconds = 0
        self._spoilt = False

    @contextlib.contextmanager
    def turn(self, context: RunContext) -> Iterator[None]:
        """Have the connection, with the work of all `members` on it. An error rolls all of it back."""
        with _holding(self._lock, context), context.interruptible(self.database.cancel):
            try:
                self._resume(context)
                yield
            except BaseException as error:
                self.failure, self._spoilt = self.failure or error, True
                raise
            finally:
                if self._spoilt:
                    self.roll_back()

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
        is_new = database.connection is None
        if is_new:
            database.connect(context).begin()
        rivals = [each for each in list(self._site.transactions.values()) if each is not self and not each.committed]
        seconds = _RIVAL_LOCK_SECONDS if rivals else _LOCK_SECONDS
        if is_new or seconds < self._lock_seconds:
            database.limit_lock_waits(seconds)
            self._lock_seconds = seconds
        for member in self.members if is_new else ():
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
