"""What a run asks of the place where it runs."""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Environment:
    """A plain Python process. An Airflow task has a subclass, so that the engine never imports Airflow."""

    log: Any = logging.getLogger("airflow_dataflow_provider")
    has_other_flows = True
    """Whether a wait may name a component of another flow."""

    def submit(self, call: Callable[[], T]) -> Future[T]:
        """Make a call to Airflow, on whichever thread is safe for that."""
        future: Future[T] = Future()
        future.set_result(call())
        return future

    def seconds_to_wait(self, timeout: float | None) -> float | None:
        """How long a wait that starts now, with this `timeout`, may take."""
        return timeout

    def load_id(self) -> str | None:
        """A name that the attempts at one load share, and no other load. None where nothing is retried."""
        return None

    def load_notes(self) -> list[str]:
        """What the attempts at this load have noted."""
        return []

    def add_load_note(self, note: str) -> None:
        """Keep a few dozen characters for later attempts, until one succeeds."""

    def component_completed(self, name: str) -> None:
        """Called on the component's thread, after its `on_completion`."""

    def asset_used(self, uri: str, *, written: bool) -> None:
        """Called for each file or table that is read or published."""
