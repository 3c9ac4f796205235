"""Finds a wait for a lock that the same flow holds. A server cannot see that the holder waits in turn."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator

from airflow_dataflow_provider.connectors.sql.dialects.base import Dialect
from airflow_dataflow_provider.connectors.sql.dialects.server import Server
from airflow_dataflow_provider.engine import DataflowError, RunContext

_WATCH_SECONDS = 1.0


class Session:
    """One connection of a run."""

    def __init__(self, dialect: Dialect, *, writes: bool) -> None:
        self.dialect = dialect
        self.writes = writes
        self.user = ""
        """The component that used it last."""
        self._work: tuple[float, RunContext] | None = None
        self._blocked: DataflowError | None = None

    @contextlib.contextmanager
    def working(self, context: RunContext) -> Iterator[None]:
        self._work, self._blocked, self.user = (time.monotonic(), context), None, context.name
        try:
            with context.interruptible(self.dialect.cancel):
                yield
        except Exception:
            if self._blocked is not None:
                raise self._blocked from None
            raise
        finally:
            self._work = None

    def fail_if_blocked_by(self, sessions: list[Session]) -> None:
        """From another thread."""
        work, server = self._work, self.dialect
        rivals = {
            each.dialect.session: each.user
            for each in sessions
            if each is not self and each.writes and isinstance(each.dialect, Server) and each.dialect.connection
        }
        if work is None or time.monotonic() - work[0] < _WATCH_SECONDS or not rivals or not isinstance(server, Server):
            return
        with server.apart(work[1]) as other:
            holders = [rivals[session] for session in other.blockers(server) if session in rivals]
        if holders and self._work is work:
            fix = (
                "Give both the same conn_id= and publish=, or make this one wait for one that publishes early."
                if self.writes
                else "Make that destination wait for this source."
            )
            self._blocked = DataflowError(
                f"it waits for a lock that {holders[0]} holds in another transaction of this flow. {fix}"
            )
            server.cancel()


class LockWatcher:
    def __init__(self) -> None:
        self._sessions: list[Session] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def watch(self, session: Session) -> None:
        with self._lock:
            if isinstance(session.dialect, Server) and session not in self._sessions:
                self._sessions.append(session)
            if len(self._sessions) > 1 and self._thread is None:
                self._thread = threading.Thread(target=self._watch, name="dataflow locks", daemon=True)
                self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread is not None:
            self._thread.join(_WATCH_SECONDS)

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_SECONDS):
            sessions = list(self._sessions)
            for session in sessions:
                with contextlib.suppress(Exception):  # Without the right to ask, the server's own limit ends the wait.
                    session.fail_if_blocked_by(sessions)
