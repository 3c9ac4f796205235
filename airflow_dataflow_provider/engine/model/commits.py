"""What one attempt at a load leaves for the next: who it was, and what it published."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.engine.model.errors import DataflowError


class CannotFinish(DataflowError):
    """An earlier attempt published part of the load, and no attempt can safely publish the rest."""


class TaskKey(NamedTuple):
    """A task instance, over all its tries."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1
    loop_index: int = 0

    def __str__(self) -> str:
        return f"{self.dag_id} / {self.run_id} / {self.task_id}" + (
            f"[{self.map_index}]" if self.map_index >= 0 else ""
        )


class Attempt(NamedTuple):
    """One try of a task."""

    task: TaskKey
    id: str
    """Unique to this try."""
    number: int
    series: str
    """The same for a try and its automatic retries. A clear changes it."""
    is_first: bool
    """Whether nothing can have come before it, but for a run of the same name that was deleted."""


class Published(NamedTuple):
    """What an earlier attempt wrote to one destination."""

    rows: int | None
    """Those that reached it, the rejected ones included. None if that was not recorded."""
    changes: Mapping[str, int]
    rejects: Callable[[], Iterable[pl.DataFrame]] | None
    """Gives the error rows. None if they were not recorded."""
    asset: str


@dataclass
class Commit:
    """One step in which an earlier attempt published: a transaction, or a file that took its own input's place."""

    description: str
    way_back: str
    """What makes the next attempt forget it."""
    stamp: Mapping[str, Any] | None
    """What `Attempts.stamp` gave that attempt."""
    published: dict[str, Published] = field(default_factory=dict)
    """By the names that the destinations have now."""
    replaced_input: str | None = None

    def refusal(self, reason: str) -> CannotFinish:
        files = self.stamp and self.stamp["files"]
        source = f", having read {', '.join(files)}{', ...' if len(files) > 2 else ''}" if files else ""
        return CannotFinish(
            f"an earlier try committed {self.description}{source}, but {reason}. So this try cannot finish that load. "
            "If what was committed is enough, mark the task successful. To load afresh, take out any committed rows "
            f"that should not stay, {self.way_back}, and clear the task."
        )


class VersionOneLoad(NamedTuple):
    """A load that a release with version 1 of the ledger left open."""

    id: str
    notes: list[str]
    way_back: str
