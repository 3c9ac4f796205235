"""Reads another task's state and XCom. It is plain data, so that a trigger can carry it."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, NamedTuple

from airflow_dataflow_provider.orchestration import airflow_internals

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
    REJECTED = enum.auto()
    """A person answered Reject."""
    REFUSED = enum.auto()
    """It came with a value that `expect=` does not allow."""
    FAILED = enum.auto()
    """It can no longer fire."""
    UNKNOWN = enum.auto()
    """It names a task that does not exist."""

    @property
    def is_final(self) -> bool:
        return self not in (Status.UNSTARTED, Status.QUEUED, Status.PENDING)


class PollResult(NamedTuple):
    status: Status
    value: Any = None
    reason: str = ""


@dataclass
class Probe:
    """Polls for the XCom `key` of a task or, with no key, for the success of a task or task group."""

    dag_id: str
    run_id: str
    task_id: str
    key: str | None = None
    map_index: int | None = None
    is_inbox: bool = False
    """An inbox succeeds at once, and gets its XCom before or after that."""
    logical_date: str | None = None
    """Names the run, in ISO format. `run_id` is then filled in once the run exists."""
    instances: dict[str, str | None] = field(default_factory=dict, init=False, compare=False)
    """The state of each task instance at the last poll."""
    _final_values: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def arguments(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Probe) if each.init}

    def poll(self) -> PollResult:
        # States come first: a task that has failed keeps its XComs, and one that has succeeded has pushed them all.
        states = self.instances = self._states(self.map_index)
        if not states:
            return self._explain_absence()
        for ending, status in [(_FAILED, Status.FAILED), (("skipped",), Status.SKIPPED)]:
            for name, state in states.items():
                if state in ending:
                    return PollResult(status, reason=f"the state of {name} is {state}")
        if self.key is None:
            unfinished = [state for state in states.values() if state != "success"]
            return _not_yet(unfinished) if unfinished else PollResult(Status.FIRED, True)
        has_old_values = bool(self._final_values)
        values = {name: self._value(name, state, self.key) for name, state in states.items()}
        missing = {name: states[name] for name, value in values.items() if value is None}
        if not missing:
            self._final_values.clear()  # Their tasks may have been cleared since, so they release nothing.
            return Probe.poll(self) if has_old_values else PollResult(Status.FIRED, self.one_or_list(values))
        if self.is_inbox:
            return PollResult(Status.PENDING)
        if ended := [name for name, state in missing.items() if state == "success"]:
            return PollResult(Status.FAILED, reason=f"{ended[0]} ended without pushing the XCom {self.key!r}")
        return _not_yet(list(missing.values()))

    def read_xcom(self, task_id: str, map_index: int, key: str) -> Any:
        return airflow_internals.read_xcom(self.dag_id, self.run_id, task_id, map_index, key)

    def one_or_list(self, values: dict[str, Any]) -> Any:
        """The instance's value; or, for all the instances of a mapped task, a list in their order."""
        in_order = [values[name] for name in sorted(values, key=lambda name: map_index_in(name, self.task_id))]
        return in_order if self.task_id not in values and self.map_index is None else in_order[0]

    def _run_filter(self) -> dict[str, Any]:
        if self.logical_date is None:
            return {"run_ids": [self.run_id]}
        return {"logical_dates": [datetime.fromisoformat(self.logical_date)]}

    def _states(self, map_index: int | None) -> dict[str, str | None]:
        def ask(**which: Any) -> dict[str, str | None]:
            runs = airflow_internals.task_states(self.dag_id, map_index=map_index, **self._run_filter(), **which)
            self.run_id = next(iter(runs), self.run_id)  # A DAG has at most one run with a given logical date.
            return {name: state for name, state in runs.get(self.run_id, {}).items() if state != "removed"}

        states = ask(task_ids=[self.task_id])
        return states if states or self.key is not None else ask(task_group_id=self.task_id)

    def _explain_absence(self) -> PollResult:
        if not airflow_internals.run_exists(self.dag_id, **self._run_filter()):
            return PollResult(Status.UNSTARTED)
        states = self._states(None)
        if not states:
            return PollResult(Status.UNKNOWN, reason=f"the DAG {self.dag_id} has no task {self.task_id!r}")
        if self.map_index is None or any(state not in _FINISHED for state in states.values()):
            return PollResult(Status.UNSTARTED)  # The run is new, or the task is not expanded yet.
        status = Status.SKIPPED if set(states.values()) == {"skipped"} else Status.FAILED
        return PollResult(status, reason=f"{self.task_id} ended without a map index {self.map_index}")

    def _value(self, name: str, state: str | None, key: str) -> Any:
        if name in self._final_values:
            return self._final_values[name]
        if state not in _KEEPS_XCOMS and not self.is_inbox:
            return None
        value = self.read_xcom(self.task_id, map_index_in(name, self.task_id), key)
        if state == "success" and value is not None:
            self._final_values[name] = value
        return value


def map_index_in(name: str, task_id: str) -> int:
    """Airflow gives states by `<task id>_<map index>`, or by the id alone where the task is not mapped."""
    return -1 if name == task_id else int(name.rpartition("_")[2])


def _not_yet(states: list[str | None]) -> PollResult:
    """A task that is deferred or up for retry needs a slot again, so only a running one counts as started."""
    if set(states) == {"running"}:
        return PollResult(Status.PENDING)
    return PollResult(Status.QUEUED if set(states) <= {"running", "queued"} else Status.UNSTARTED)


def poll_interval(seconds_waited: float) -> float:
    """The time between polls: under a second for the first minute, then more, up to half a minute."""
    return min(max(seconds_waited / 100, 0.4), 30.0)
