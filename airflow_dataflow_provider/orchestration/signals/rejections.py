"""Notices a person's Reject. Airflow marks a rejected `ApprovalOperator` a success, so its state does not tell."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator, HITLOperator
from airflow.sdk import SkipMixin
from airflow.sdk.bases.skipmixin import XCOM_SKIPMIXIN_KEY, XCOM_SKIPMIXIN_SKIPPED

from airflow_dataflow_provider.orchestration.signals.probe import PollResult, Probe, Status


@dataclass
class RejectionProbe(Probe):
    """A probe that also checks for a Reject. A trigger polls the plain `Probe`, and leaves this to the task."""

    gates: dict[str, str] | None = None
    """The tasks that can reject, each with its label for that. None for another DAG, whose operators are unknown."""

    def poll(self) -> PollResult:
        while True:
            result = self._read()
            # A task that is cleared while it is being read would seem to have succeeded without an answer.
            if not (result.status.is_final and self.instances) or self._states(self.map_index) == self.instances:
                return result

    def _read(self) -> PollResult:
        result = super().poll()
        if result.status in (Status.FIRED, Status.FAILED):
            for name, state in self.instances.items():
                for task_id, map_index in self._parse(name):
                    if state in ("running", "success") and (reason := self._rejection(task_id, map_index)):
                        return PollResult(Status.REJECTED, reason=reason)
        return result

    def _parse(self, name: str) -> Iterator[tuple[str, int]]:
        """In a group, "check_1" may be a task of that name, or instance 1 of the mapped task "check"."""
        task_id, _, index = name.rpartition("_")
        if task_id != self.task_id or not index.isdecimal():
            yield name, -1
        if name != self.task_id and index.isdecimal():
            yield task_id, int(index)

    def _rejection(self, task_id: str, map_index: int) -> str | None:
        if self.gates is not None and task_id not in self.gates:
            return None
        # With downstream tasks to skip, a rejected approval pushes their list and no answer.
        if XCOM_SKIPMIXIN_SKIPPED in (self.read_xcom(task_id, map_index, XCOM_SKIPMIXIN_KEY) or {}):
            return f"{task_id} said no, and skipped its downstream tasks"
        answer: Any = None
        with contextlib.suppress(ImportError):  # Another DAG's own class, so not an answer.
            answer = self.read_xcom(task_id, map_index, "return_value")
        if (self.gates or {}).get(task_id, ApprovalOperator.REJECT) not in chosen_options(answer):
            return None
        return f"{task_id} was rejected by {responder(answer) or 'its default, when nobody answered in time'}"


def gates_among(tasks: Iterable[Any]) -> dict[str, str]:
    classes = {task.task_id: operator_class(task) for task in tasks}
    return {
        task_id: getattr(cls, "REJECT", ApprovalOperator.REJECT)
        for task_id, cls in classes.items()
        if issubclass(cls, HITLOperator | SkipMixin)
    }


def operator_class(task: Any) -> type:
    """Also of a mapped task."""
    return getattr(task, "operator_class", type(task))


def chosen_options(answer: Any) -> list[str]:
    """What was chosen, if this is the return value of a human-in-the-loop operator."""
    is_answer = isinstance(answer, dict) and {"chosen_options", "responded_by_user"} <= answer.keys()
    return list(answer["chosen_options"]) if is_answer else []


def responder(answer: dict[str, Any]) -> str | None:
    """None if the operator timed out and took its default."""
    return (answer["responded_by_user"] or {}).get("name")
