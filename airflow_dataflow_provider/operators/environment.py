"""An Airflow task as the place where a flow runs."""

from __future__ import annotations

import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from airflow_dataflow_provider.engine import Environment

if TYPE_CHECKING:
    from airflow.sdk import Context

T = TypeVar("T")


class TaskEnvironment(Environment):
    """Makes every call to Airflow on one thread.

    `execution_timeout` interrupts the main thread, which in mid-call would leave each later reply off by one, and
    under `dag.test()` calls from several threads get mixed up.
    """

    has_other_flows = False

    def __init__(self, context: Context) -> None:
        self.context = context
        self.log = context["task"].log  # type: ignore[union-attr]
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=[self._serve], name="dataflow airflow", daemon=True
        )
        self._thread.start()

    def submit(self, call: Callable[[], T]) -> Future[T]:
        if threading.current_thread() is self._thread:
            return super().submit(call)
        future: Future[T] = Future()
        self._calls.put((call, future))
        return future

    def close(self, seconds: float) -> None:
        """Let the calls so far finish, for no longer than this."""
        self._calls.put(None)
        self._thread.join(seconds)

    def _serve(self) -> None:
        for call, future in iter(self._calls.get, None):
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
