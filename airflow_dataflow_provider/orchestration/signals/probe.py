"""Reads another task's state and XCom. It is plain data, so that a trigger can carry it."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from airflow.sdk.exceptions import AirflowRuntimeError

_FAILED = ("failed", "upstream_failed")
_FINISHED = ("success", "skipped", *_FAILED)
_KEEPS_XCOMS = ("running", "deferred", "awaiting_input", "success")


class Status(enum.Enum):
    UNSTARTED = enum.auto()
    """Its task still needs a slot."""
    QUEUED = enum.auto()
    """Its task has a slot in the pool, and is about to run if a worker is free."""
    PENDING = enum.auto()
    FIRED = enum.auto()
    SKIPPED = enum.auto()
    LOST = enum.auto()
    UNKNOWN = enum.auto()

    @property
    def settled(self) -> bool:
        return self not in (Status.UNSTARTED, Status.QUEUED, Status.PENDING)


class Sighting(NamedTuple):
    status: Status
    value: Any = None
    reason: str = ""


@dataclass
class Probe:
    """Looks for the XCom `key` of a task or, with no key, for the success of a task or task group."""

    dag_id: str
    run_id: str
    task_id: str
    key: str | None = None
    map_index: int | None = None
    is_inbox: bool = False
    """An inbox is done at once, and gets its XCom before or after that."""
    _final_values: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def dag_exists(self) -> bool:
        with _unless_not_found():
            return bool(_airflow().get_dag(self.dag_id))
        return False

    def look(self) -> Sighting:
        # States come first: a task that has failed keeps its XComs, and one that has succeeded has pushed them all.
        states = self._states(self.map_index)
        if not states:
            return self._explain_absence()
        for ending, status in [(_FAILED, Status.LOST), (("skipped",), Status.SKIPPED)]:
            for name, state in states.items():
                if state in ending:
                    return Sighting(status, reason=f"the state of {name} is {state}")
        if self.key is None:
            owing = [state for state in states.values() if state != "success"]
            return _not_yet(owing) if owing else Sighting(Status.FIRED, True)
        values = {name: self._value(name, state) for name, state in states.items()}
        lacking = {name: states[name] for name, value in values.items() if value is None}
        if not lacking:
            mapped = self.task_id not in values and self.map_index is None
            in_order = [values[name] for name in sorted(values, key=lambda name: map_index_in(name, self.task_id))]
            return Sighting(Status.FIRED, in_order if mapped else in_order[0])
        if self.is_inbox:
            return Sighting(Status.PENDING)
        if ended := [name for name, state in lacking.items() if state == "success"]:
            return Sighting(Status.LOST, reason=f"{ended[0]} ended without pushing the XCom {self.key!r}")
        return _not_yet(list(lacking.values()))

    def _states(self, map_index: int | None) -> dict[str, str | None]:
        def ask(**which: Any) -> dict[str, str | None]:
            found = _airflow().get_task_states(self.dag_id, map_index, run_ids=[self.run_id], **which)
            return {name: state for name, state in found.get(self.run_id, {}).items() if state != "removed"}

        states = ask(task_ids=[self.task_id])
        if states or self.key is not None:
            return states
        with _unless_not_found():
            return ask(task_group_id=self.task_id)
        return {}

    def _explain_absence(self) -> Sighting:
        if not _airflow().get_dr_count(self.dag_id, run_ids=[self.run_id]):
            return Sighting(Status.UNSTARTED)
        states = self._states(None)
        if not states:
            return Sighting(Status.UNKNOWN, reason=f"the DAG {self.dag_id} has no task {self.task_id!r}")
        if self.map_index is None or any(state not in _FINISHED for state in states.values()):
            return Sighting(Status.UNSTARTED)  # The run is new, or the task is not expanded yet.
        status = Status.SKIPPED if set(states.values()) == {"skipped"} else Status.LOST
        return Sighting(status, reason=f"{self.task_id} ended without a map index {self.map_index}")

    def _value(self, name: str, state: str | None) -> Any:
        from airflow.sdk.execution_time.xcom import XCom

        if name in self._final_values:
            return self._final_values[name]
        if state not in _KEEPS_XCOMS and not self.is_inbox:
            return None
        where = {"dag_id": self.dag_id, "run_id": self.run_id, "task_id": self.task_id, "key": self.key}
        value = XCom.get_one(**where, map_index=map_index_in(name, self.task_id))
        if state == "success" and value is not None:
            self._final_values[name] = value
        return value


def map_index_in(name: str, task_id: str) -> int:
    """Airflow gives states by `<task id>_<map index>`, or by the id alone where the task is not mapped."""
    return -1 if name == task_id else int(name.rpartition("_")[2])


def _not_yet(states: list[str | None]) -> Sighting:
    """A task that is deferred or up for retry needs a slot again, so only a running one counts as started."""
    if set(states) == {"running"}:
        return Sighting(Status.PENDING)
    return Sighting(Status.QUEUED if set(states) <= {"running", "queued"} else Status.UNSTARTED)


@contextlib.contextmanager
def _unless_not_found() -> Iterator[None]:
    try:
        yield
    except AirflowRuntimeError as error:
        if (error.error.detail or {}).get("status_code") != 404:
            raise


def _airflow() -> Any:
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    return RuntimeTaskInstance


def pause_after(seconds_waited: float) -> float:
    """How long to pause between looks: under a second for the first minute, then more, up to half a minute."""
    return min(max(seconds_waited / 100, 0.4), 30.0)
