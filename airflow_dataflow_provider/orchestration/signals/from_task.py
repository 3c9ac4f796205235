"""Finds the task, and the run, that a signal names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import airflow
from airflow.sdk import DAG, Context, XComArg

from airflow_dataflow_provider.engine import InvalidFlow
from airflow_dataflow_provider.orchestration import airflow_internals
from airflow_dataflow_provider.orchestration.signals.base import AirflowSignal
from airflow_dataflow_provider.orchestration.signals.rejections import RejectionProbe, gates_among


class SignalFromTask(AirflowSignal):
    """A signal that is read from a task: of this run, or of the one named."""

    template_fields: Sequence[str] = ("task_id", "key", "dag_id", "run_id", "logical_date", "map_index")
    probe_class = RejectionProbe

    def __init__(
        self,
        task: Any,
        key: str | None,
        *,
        dag_id: str | None = None,
        run_id: Any = None,
        logical_date: Any = None,
        map_index: int | str | None = None,
        expect: Any = None,
    ) -> None:
        super().__init__(expect)
        # Only the id is kept: an XComArg would make the task an upstream of the waiter.
        task = getattr(task, "operator", task) if isinstance(task, XComArg) else task
        self.task_id: str = task if isinstance(task, str) else getattr(task, "node_id", "")
        if not self.task_id:
            raise InvalidFlow(f"{type(self).__name__} needs a task or its id, not a {type(task).__name__}.")
        if key is not None and airflow.__version__.startswith("3.3."):
            raise InvalidFlow(
                f"{type(self).__name__} needs Airflow 3.4. Before that, clearing a task leaves its XComs, so an old "
                "value would release the wait. Upgrade, or wait for a TaskSignal, ApprovalSignal or SensorSignal."
            )
        if run_id is not None and logical_date is not None:
            raise InvalidFlow(f"{type(self).__name__} has both run_id= and logical_date=. Name the run by one of them.")
        self.key = key
        self.dag_id = dag_id
        self.run_id = run_id
        self.logical_date = logical_date
        self.map_index = map_index
        # Kept because an XComArg may render as None, which must not pass for the default.
        self._run_argument = "run_id" if run_id is not None else "logical_date" if logical_date is not None else None

    def is_in_run(self, ti: Any) -> bool:
        """Whether it is known, even before rendering, to name that task instance's run."""
        return self.dag_id in (None, ti.dag_id) and self.run_id in (None, ti.run_id) and self.logical_date is None

    def node_in(self, dag: DAG, waiter: Any) -> Any:
        """The task or group that it names, by its full id or from within one of the waiter's groups; or None."""
        nodes = {**dag.task_group.get_task_group_dict(), **dag.task_dict}
        group, names = waiter.task_group, [self.task_id]
        while group is not None:
            names.append(group.child_id(self.task_id))
            group = group.parent_group
        return next((nodes[name] for name in names if name in nodes), None)

    def poller(self, context: Context) -> RejectionProbe:
        ti: Any = context["ti"]
        map_index = None if self.map_index is None else int(self.map_index)
        run_id, date = self._run(context)
        probe = self.probe_class(self.dag_id or ti.dag_id, run_id, self.task_id, self.key, map_index, logical_date=date)
        if probe.dag_id != ti.dag_id:
            if not airflow_internals.dag_exists(probe.dag_id):
                raise InvalidFlow(f"A signal names the DAG {probe.dag_id!r}, which Airflow does not have.")
            return probe
        dag, waiter = context["dag"], context["task"]
        node = self.node_in(dag, waiter)
        if node is None or (self.key is not None and node.node_id not in dag.task_dict):
            raise InvalidFlow(f"{self} names no task of {ti.dag_id}, which has: {', '.join(dag.task_ids):.500}.")
        probe.task_id = node.node_id
        probe.gates = gates_among(tasks_in(node, dag))
        if map_index is None and probe.run_id == ti.run_id and _mapped_group(node) is _mapped_group(waiter) is not None:
            probe.map_index = ti.map_index
        return probe

    def __str__(self) -> str:
        details = {name: getattr(self, name) for name in self.template_fields[1:]}
        given = [f"{name}={value}" for name, value in details.items() if value not in (None, "return_value")]
        return f"{type(self).__name__}({', '.join([self.task_id, *given])})"

    def _run(self, context: Context) -> tuple[str, str | None]:
        """The run's id, or else its logical date."""
        ti: Any = context["ti"]
        if self._run_argument and getattr(self, self._run_argument) in (None, "", "None"):
            raise InvalidFlow(
                f"The {self._run_argument} of {self} was rendered empty. Check the XCom or template that gives it."
            )
        if self.run_id is not None or self.is_in_run(ti):
            return str(self.run_id or ti.run_id), None
        own_date = context["dag_run"].logical_date
        fix = "Trigger it with one, give the signal logical_date= or run_id=, or wait for an AssetSignal."
        date = self._time("logical_date", own_date, fix)
        return (ti.run_id, None) if self.dag_id in (None, ti.dag_id) and date == own_date else ("", date.isoformat())

    def _where(self) -> str:
        """The task and its run, in words."""
        task = self.task_id if self.map_index is None else f"{self.task_id}[{self.map_index}]"
        if self.dag_id is None and self._run_argument is None:
            return task
        run = f"run {self.run_id}" if self.run_id else f"run for {self.logical_date or 'the same logical date'}"
        return f"{task} ({f'DAG {self.dag_id}, ' if self.dag_id else ''}{run})"


def tasks_in(node: Any, dag: DAG) -> list[Any]:
    """The task itself, or the tasks of a group."""
    return [node] if node.node_id in dag.task_dict else list(node.iter_tasks())


def _mapped_group(node: Any) -> Any:
    return next(node.iter_mapped_task_groups(), None)
