"""The one transaction of the destinations that publish together. They take turns on it."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from airflow_dataflow_provider.connectors.sql.dialects.base import Dialect
from airflow_dataflow_provider.connectors.sql.dialects.server import Server
from airflow_dataflow_provider.connectors.sql.ledger.recording import Part, Recorder
from airflow_dataflow_provider.engine import DataflowError, RunContext


class Member(Protocol):
    """One destination's work in a transaction."""

    def redo(self) -> None: ...

    def before_commit(self) -> None: ...

    def part(self) -> Part | None: ...


class Transaction:
    """No turn lasts across a wait for another component."""

    def __init__(
        self, dialect: Dialect, name: str, lock: threading.Lock, make_way: Callable[[Transaction], None] | None = None
    ) -> None:
        self.dialect = dialect
        self.name = name
        self.recorder = Recorder(dialect, name)
        self.members: list[Member] = []
        """In the order in which they were loaded."""
        self.failure: BaseException | None = None
        self._lock = lock
        self._make_way = make_way
        self._turn: tuple[float, RunContext] | None = None
        self._user = ""
        """The destination that had the last turn."""
        self._blocked: DataflowError | None = None
        self._is_spoilt = self._is_prepared = self._is_committed = False

    @contextlib.contextmanager
    def turn(self, context: RunContext) -> Iterator[None]:
        """Have the connection, with the work of all `members` on it. An error rolls all of it back."""
        with holding(self._lock, context), context.interruptible(self.dialect.cancel):
            try:
                self._turn, self._blocked, self._user = (time.monotonic(), context), None, context.name
                self._resume(context)
                yield
            except BaseException as error:
                self.failure, self._is_spoilt = self.failure or self._blocked or error, True
                if self._blocked is not None:
                    raise self._blocked from None
                raise
            finally:
                self._turn = None
                if self._is_spoilt:
                    self.roll_back()

    def prepare(self, context: RunContext) -> None:
        """Do all that may still be refused, so that the flow fails before any of its transactions commits."""
        if not self._is_prepared and not self._is_committed:
            with self.turn(context):
                self._prepare(context)

    def commit(self, context: RunContext) -> None:
        if not self._is_committed:
            with self.turn(context):
                self._prepare(context)
                self.dialect.commit()
                self._is_committed = True
                self.dialect.close()

    def abandon(self, member: Member | None = None) -> None:
        """Drop the work done so far, and `member` for good. It never blocks: a turn that is under way sees to it."""
        self.members = [each for each in self.members if each is not member]
        self._is_spoilt = True
        if self._lock.acquire(blocking=False):
            try:
                self.roll_back()
            finally:
                self._lock.release()

    def roll_back(self) -> None:
        """Only with the lock held."""
        self._is_spoilt = self._is_prepared = False
        if self.dialect.connection is not None:
            self.dialect.close()

    def fail_if_blocked_by(self, transactions: Sequence[Transaction], patience: float) -> None:
        """From another thread: end a turn that waits for a lock of one of these, which may wait for it in turn."""
        turn, server = self._turn, self.dialect
        rivals = {
            each.dialect.session: each._user
            for each in transactions
            if each is not self and isinstance(each.dialect, Server) and each.dialect.connection is not None
        }
        if turn is None or time.monotonic() - turn[0] < patience or not rivals:
            return
        assert isinstance(server, Server)
        with server.apart(turn[1]) as other:
            holders = [rivals[session] for session in other.blockers(server) if session in rivals]
        if holders and self._turn is turn:
            self._blocked = DataflowError(
                f"it waits for a lock that {holders[0]} holds in another transaction of this flow. "
                "Give both the same conn_id= and publish=, or make this one wait for one that publishes early."
            )
            server.cancel()

    def _prepare(self, context: RunContext) -> None:
        if not self._is_prepared:
            for member in reversed(self.members):  # Children before their parents.
                member.before_commit()
            self.dialect.check_deferred()
            self.recorder.record([part for member in self.members if (part := member.part())], context)
            self._is_prepared = True

    def _resume(self, context: RunContext) -> None:
        if self._is_spoilt:
            self.roll_back()
        if self._make_way is not None:
            self._make_way(self)
        if self.dialect.connection is None:
            self.dialect.connect(context).begin()
            for member in self.members:
                member.redo()


@contextlib.contextmanager
def holding(lock: threading.Lock, context: RunContext) -> Iterator[None]:
    while not lock.acquire(timeout=0.05):
        context.check()
    try:
        yield
    finally:
        lock.release()
