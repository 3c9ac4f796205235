"""Runs a stream of tasks in worker processes, and gives their replies in order, in bounded memory."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from airflow_dataflow_provider.compute.python.worker import Worker, read_reply
from airflow_dataflow_provider.engine import Halt, RunContext

_TASKS_PER_WORKER = 4
"""How far the workers may run ahead of the task whose replies are being read."""
_MIN_TASK_BYTES = 2**19


class Task(Protocol):
    def request(self) -> object:
        """What the worker's handler is called with."""

    def took(self, seconds: float, reply_bytes: int) -> None:
        """Called once it is done."""


AnyTask = TypeVar("AnyTask", bound=Task)


@dataclass
class _Inbox:
    messages: deque[bytes] = field(default_factory=deque)
    size: int = 0
    is_complete: bool = False


class Pool(Generic[AnyTask]):
    """Each worker has a thread here, which takes the next task, sends it, and collects the replies.

    A worker starts with its first task, so an input with no rows starts none.
    """

    def __init__(self, handler: bytes, size: int, context: RunContext) -> None:
        self.task_bytes = max(context.batch_bytes // (size * _TASKS_PER_WORKER), _MIN_TASK_BYTES)
        """What a task should hold at most. Its worker pauses while its unread replies hold more."""
        self._handler = handler
        self._size = size
        self._context = context
        self._taking = threading.Lock()
        self._changed = threading.Condition()
        self._started: deque[tuple[AnyTask, _Inbox]] = deque()
        self._workers: list[Worker] = []
        self._threads = size
        self._error: BaseException | None = None

    @contextlib.contextmanager
    def running(self, tasks: Iterator[AnyTask]) -> Iterator[Iterator[tuple[AnyTask, Iterator[Any]]]]:
        """Gives each task with its replies, and the bytes of each. `tasks` is read ahead, on other threads."""
        try:
            with self._context.interruptible(self._stop):
                for _ in range(self._size):
                    self._context.spawn(lambda: self._work(tasks))
                yield self._in_order()
        finally:
            self._stop()

    def _in_order(self) -> Iterator[tuple[AnyTask, Iterator[Any]]]:
        while True:
            with self._when(lambda: self._started or not self._threads):
                if not self._started:
                    return
                task, inbox = self._started.popleft()
            yield task, self._replies(inbox)

    def _replies(self, inbox: _Inbox) -> Iterator[Any]:
        while True:
            with self._when(lambda: inbox.messages or inbox.is_complete):
                if not inbox.messages:
                    return
                message = inbox.messages.popleft()
                inbox.size -= len(message)
            yield read_reply(message), len(message)

    def _work(self, tasks: Iterator[AnyTask]) -> None:
        worker = None
        try:
            while taken := self._take(tasks):
                if worker is None:
                    with self._when(lambda: True):  # So that `_stop` cannot miss it.
                        self._workers.append(worker := Worker())
                    worker.load(self._handler)
                self._run(worker, *taken)
            if worker:
                worker.finish()
        except BaseException as error:
            self._stop(error)
        finally:
            if worker:
                worker.close()
            with self._changed:
                self._threads -= 1
                self._changed.notify_all()

    def _take(self, tasks: Iterator[AnyTask]) -> tuple[AnyTask, _Inbox] | None:
        with self._taking:
            with self._when(lambda: len(self._started) < self._size * _TASKS_PER_WORKER):
                pass
            if (task := next(tasks, None)) is None:
                return None
            with self._when(lambda: True):
                self._started.append(taken := (task, _Inbox()))
            return taken

    def _run(self, worker: Worker, task: AnyTask, inbox: _Inbox) -> None:
        started, reply_bytes = time.monotonic(), 0
        for message in worker.run(task.request(), f"while it had {task}"):
            reply_bytes += len(message)
            with self._when(lambda: inbox.size < self.task_bytes):
                inbox.messages.append(message)
                inbox.size += len(message)
        task.took(time.monotonic() - started, reply_bytes)
        with self._when(lambda: True):
            inbox.is_complete = True

    @contextlib.contextmanager
    def _when(self, is_ready: Callable[[], object]) -> Iterator[None]:
        """Wait, then hold the lock for a change that the other threads are told of. It raises once the pool stops."""
        with self._changed:
            self._changed.wait_for(lambda: self._error is not None or is_ready())
            if self._error is not None:
                raise self._error
            yield
            self._changed.notify_all()

    def _stop(self, error: BaseException | None = None) -> None:
        with self._changed:
            if self._error is None:
                self._error = Halt() if error is None else error
            for worker in self._workers:
                worker.kill()
            self._changed.notify_all()
