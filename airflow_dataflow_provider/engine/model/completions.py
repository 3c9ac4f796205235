"""A component's completions across runs, for waits in other flows."""

from __future__ import annotations

import threading
import weakref
from concurrent.futures import Future


class Completions:
    """Gives a wait the component's latest run, or its next run if the wait has already used that one."""

    def __init__(self) -> None:
        self.running = False
        self._lock = threading.Lock()
        self._newest: Future[None] | None = None
        self._next: Future[None] = Future()
        self._used: weakref.WeakKeyDictionary[object, Future[None]] = weakref.WeakKeyDictionary()

    def begin_run(self) -> Future[None]:
        with self._lock:
            self._newest, self._next = self._next, Future()
            return self._newest

    def unused_by(self, waiter: object) -> Future[None]:
        with self._lock:
            if self._newest is None or self._used.get(waiter) is self._newest:
                return self._next
            return self._newest

    def mark_used(self, waiter: object, completion: Future[None]) -> None:
        with self._lock:
            self._used[waiter] = completion
