"""The graph of which tasks wait for which, to refuse a deadlock before it happens."""

from __future__ import annotations

import functools
import graphlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from airflow.sdk import Context

from airflow_dataflow_provider.engine import Component, Dataflow, Graph, InvalidFlow, Step, awaited_list, reachable
from airflow_dataflow_provider.orchestration.signals.base import AirflowSignal
from airflow_dataflow_provider.orchestration.signals.external import ExternalSignal
from airflow_dataflow_provider.orchestration.signals.from_task import SignalFromTask, tasks_in

WAITS_KEY = "dataflow_waits"
_RESULT = "return_value"

Signals = dict[str, list[AirflowSignal]]
"""For each XCom that a task pushes, the signals that must fire first. Its return value needs them all."""


class _Event(NamedTuple):
    """A task starts (key is None), pushes an XCom, or ends (key is "return_value")."""

    task_id: str
    key: str | None


def upstream_signals(graph: Graph) -> dict[Step, list[AirflowSignal]]:
    """For each step, Airflow's signals that must fire before it can complete."""

    def before(step: Step) -> list[Step]:
        awaited = [graph.steps[each] for each in step.awaited if isinstance(each, Component) and each in graph.steps]
        return [edge.source for edge in step.edges_in] + awaited

    ahead: dict[Step, list[AirflowSignal]] = {}
    for step in graphlib.TopologicalSorter({step: before(step) for step in graph}).static_order():
        own = [each for each in step.awaited if isinstance(each, AirflowSignal)]
        ahead[step] = list(dict.fromkeys(itertools.chain(own, *(ahead[each] for each in before(step)))))
    return ahead


def signals_of_flow(graph: Graph, emits: Mapping[str, Component | str]) -> Signals:
    ahead = upstream_signals(graph)
    signals = {key: ahead[step] for key, named in emits.items() for step in graph if named in (step.origin, step.name)}
    return signals | {_RESULT: list(dict.fromkeys(itertools.chain(*ahead.values())))}


class WaitGraph:
    """What must happen before what in this DAG run, as far as one waiting task can tell."""

    def __init__(self, context: Context, signals: Signals) -> None:
        self._dag: Any = context["dag"]
        self._ti: Any = context["ti"]
        self._me = self._ti.task_id
        self._mine = self._events(context["task"], signals)
        self._waits_of = functools.cache(self._read_waits)
        if _is_built_at_run_time(context["task"]) and self._mine[_RESULT]:  # Other tasks cannot see it in the DAG.
            self._ti.xcom_push(WAITS_KEY, {key: list(map(list, events)) for key, events in self._mine.items()})

    def refuse_cycles(self) -> None:
        try:
            graphlib.TopologicalSorter(self._all_before(_Event(self._me, _RESULT))).prepare()
        except graphlib.CycleError as error:
            tasks = list(dict.fromkeys(event.task_id for event in reversed(error.args[1])))
            if self._me in tasks:
                tasks = tasks[tasks.index(self._me) :] + tasks[: tasks.index(self._me)]
            if len(tasks) > 1 and tasks[1] in self._dag.get_task(tasks[0]).get_flat_relative_ids():
                raise InvalidFlow(
                    f"{tasks[0]} waits for {tasks[1]}, which is downstream of it and so cannot start first. "
                    "Remove the dependency or the wait."
                ) from None
            path = " waits for ".join([*tasks, tasks[0]])
            raise InvalidFlow(f"These tasks can only wait for each other: {path}. Remove one of the waits.") from None

    def waits_for_me(self, task_id: str) -> bool:
        """Whether that task or group cannot end until this one starts. If so, this one must not yield its slot."""
        group = self._dag.task_group.get_task_group_dict().get(task_id)
        ids = [task.task_id for task in group.iter_tasks()] if group else [task_id]
        return any(_Event(self._me, None) in self._all_before(_Event(each, _RESULT)) for each in ids)

    def _all_before(self, last: _Event) -> dict[_Event, list[_Event]]:
        return {event: list(self._needs(event)) for event in reachable([last], self._needs)}

    def _needs(self, event: _Event) -> Iterator[_Event]:
        task = self._dag.get_task(event.task_id)
        if event.key is not None:
            yield _Event(event.task_id, None)
            yield from self._waits_of(event.task_id).get(event.key, ())
        elif task.trigger_rule != "always" and not (
            task.trigger_rule.startswith("one_") and len(task.upstream_task_ids) > 1
        ):
            yield from (_Event(upstream, _RESULT) for upstream in sorted(task.upstream_task_ids))

    def _read_waits(self, task_id: str) -> dict[str, list[_Event]]:
        task = self._dag.get_task(task_id)
        arguments = getattr(task, "partial_kwargs", vars(task))
        if task_id == self._me:
            return self._mine
        if _is_built_at_run_time(task):
            pushed = self._ti.xcom_pull(task_id, key=WAITS_KEY, map_indexes=-1) or {}
            return {key: [_Event(*event) for event in events] for key, events in pushed.items()}
        if isinstance(flow := arguments.get("flow"), Dataflow):
            return self._events(task, signals_of_flow(flow.graph(), arguments.get("emits") or {}))
        return self._events(task, {_RESULT: awaited_list(arguments.get("wait_for", ()))})

    def _events(self, task: Any, signals: Mapping[str, Iterable[object]]) -> dict[str, list[_Event]]:
        return {key: [e for signal in each for e in self._events_of(signal, task)] for key, each in signals.items()}

    def _events_of(self, signal: object, waiter: Any) -> list[_Event]:
        if (
            not isinstance(signal, SignalFromTask)
            or isinstance(signal, ExternalSignal)
            or not signal.is_in_run(self._ti)
        ):
            return []
        node = signal.node_in(self._dag, waiter)
        if node is None or (signal.map_index is not None and node.node_id == waiter.task_id):
            return []
        return [_Event(task.task_id, signal.key or _RESULT) for task in tasks_in(node, self._dag)]


def _is_built_at_run_time(task: Any) -> bool:
    return "flow" in task.template_fields and getattr(task, "flow", True) is None
