"""What Airflow's signals share."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import airflow
from airflow.sdk import XComArg

from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, RunContext, Signal
from airflow_dataflow_provider.orchestration.signals.probe import Probe, Sighting

if TYPE_CHECKING:
    from airflow.sdk import DAG, Context


class Lookout(Protocol):
    """One try's means of seeing whether a signal has fired."""

    def look(self) -> Sighting: ...


class AirflowSignal(Signal):
    """A signal that only an Airflow task can see. The task's `Waiter` does the waiting."""

    poke_interval: float | None = None
    """Seconds between looks, where the usual back-off will not do."""

    def __init__(self, expect: Any = None) -> None:
        self.expect = expect

    @abc.abstractmethod
    def lookout(self, context: Context) -> Lookout:
        """Raises `InvalidFlow` if the signal names what does not exist."""

    def check(self, value: Any) -> None:
        """Raise unless this is a value that releases the wait."""
        if callable(self.expect):
            expected = self.expect(value)
        else:  # To Python, 0 equals False.
            same_kind = isinstance(value, bool) == isinstance(self.expect, bool)
            expected = self.expect is None or (same_kind and value == self.expect)
        if not expected:
            raise DataflowError(f"{self} fired with a value that expect= does not allow.", f"Got {value!r:.300}.")

    def wait(self, context: RunContext) -> Any:
        waiter = getattr(context.environment, "waiter", None)
        if waiter is None:
            raise InvalidFlow(f"{self} can only be seen from an Airflow task. Run the flow with DataflowOperator.")
        return waiter.wait_in_flow(self, context)

    def __repr__(self) -> str:
        return str(self)


class SignalFromTask(AirflowSignal):
    """A signal that is read off a task: of this run, or of the one named."""

    template_fields: Sequence[str] = ("task_id", "key", "dag_id", "run_id", "map_index")

    def __init__(
        self,
        task: Any,
        key: str | None,
        *,
        dag_id: str | None = None,
        run_id: Any = None,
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
                "value would release the wait. Upgrade, or wait for a TaskSignal or SensorSignal."
            )
        if dag_id is not None and run_id is None:
            raise InvalidFlow(f"{type(self).__name__} has dag_id= and so needs run_id=, to say which run of {dag_id}.")
        self.key = key
        self.dag_id = dag_id
        self.run_id = run_id
        self.map_index = map_index

    def node_in(self, dag: DAG, waiter: Any) -> Any:
        """The task or group that it names, by its full id or from within one of the waiter's groups; or None."""
        nodes = {**dag.task_group.get_task_group_dict(), **dag.task_dict}
        group, names = waiter.task_group, [self.task_id]
        while group is not None:
            names.append(group.child_id(self.task_id))
            group = group.parent_group
        return next((nodes[name] for name in names if name in nodes), None)

    def lookout(self, context: Context) -> Probe:
        ti: Any = context["ti"]
        if self.dag_id is not None and self.run_id in (None, "", "None"):
            raise InvalidFlow(f"The run_id of {self} was rendered empty. Check the XCom or template that gives it.")
        map_index = None if self.map_index is None else int(self.map_index)
        probe = Probe(self.dag_id or ti.dag_id, str(self.run_id or ti.run_id), self.task_id, self.key, map_index)
        if probe.dag_id != ti.dag_id:
            return probe
        dag, waiter = context["dag"], context["task"]
        node = self.node_in(dag, waiter)
        if node is None or (self.key is not None and node.node_id not in dag.task_dict):
            raise InvalidFlow(f"{self} names no task of {ti.dag_id}, which has: {', '.join(dag.task_ids):.500}.")
        probe.task_id = node.node_id
        if map_index is None and probe.run_id == ti.run_id and _mapped_group(node) is _mapped_group(waiter) is not None:
            probe.map_index = ti.map_index
        return probe

    def __str__(self) -> str:
        details = {name: getattr(self, name) for name in self.template_fields[1:]}
        given = [f"{name}={value}" for name, value in details.items() if value not in (None, "return_value")]
        return f"{type(self).__name__}({', '.join([self.task_id, *given])})"


def _mapped_group(node: Any) -> Any:
    return next(node.iter_mapped_task_groups(), None)
