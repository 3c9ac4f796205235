"""Runs a sequence's stages in this process, with a dict in place of Airflow's record of XComs and states."""

import contextlib
import graphlib
import json
from datetime import UTC, datetime
from types import SimpleNamespace

from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowSkipException

from airflow_dataflow_provider import (
    Dataflow,
    MemoryDestination,
    MemorySource,
    StageInput,
    StageOutput,
    TransformationSequence,
)


@contextlib.contextmanager
def sequence_in(staging, **options):
    with DAG("dag"), TransformationSequence("s", staging=staging, **options) as sequence:
        yield sequence


def creating(data, **options):
    return Dataflow(MemorySource(data) >> StageOutput(), **options)


def passing(*components, **options):
    last = StageInput()
    for component in components:
        last = last >> component
    return Dataflow(last >> StageOutput(), **options)


def collecting(sequence, stage=None, *, after=None, **options):
    """Add a last stage, and return where its rows end up."""
    rows = StageInput(stage) >> MemoryDestination()
    sequence.add_stage("collect", Dataflow(rows, **options), after=after)
    return rows


class Run:
    def __init__(self, sequence, run_id="run"):
        self.dag, self.run_id = sequence.dag, run_id
        self.xcoms, self.states, self.results = {}, {}, {}

    def all(self):
        order = graphlib.TopologicalSorter({task.task_id: task.upstream_task_ids for task in self.dag.tasks})
        for task_id in order.static_order():
            self.stage(task_id.removeprefix("s."))
        return self

    def stage(self, name, *partitions):
        task = self.dag.get_task(f"s.{name}")
        if not task.is_mapped:
            self._execute(task, -1)
            return
        for index in partitions or task.expand_input.value["partition"]:
            self._execute(task.unmap({"partition": index}), index)

    def xcom(self, name, key, index=-1):
        return self.xcoms.get((f"s.{name}", key, index))

    def _execute(self, task, index):
        def push(key, value):
            self.xcoms[task.task_id, key, index] = json.loads(json.dumps(value))

        def states(task_ids, **_):
            found = {each: state for each, state in self.states.items() if each[0] in task_ids}
            return {self.run_id: {name if at < 0 else f"{name}_{at}": state for (name, at), state in found.items()}}

        ti = SimpleNamespace(dag_id="dag", run_id=self.run_id, map_index=index, try_number=1, xcom_push=push)
        ti.xcom_pull = lambda task_id, key, map_indexes: self.xcoms.get((task_id, key, map_indexes))
        ti.get_task_states = states
        ti.get_first_reschedule_date = lambda context: None
        context = {"ti": ti, "task": task, "params": {}, "dag_run": SimpleNamespace(run_after=datetime.now(UTC))}
        self.states[task.task_id, index] = "failed"
        try:
            result = self.results[task.stage, index] = task.build_flow(context).run()
            task.summarize(result, context)
            self.states[task.task_id, index] = "success"
        except AirflowSkipException:
            self.states[task.task_id, index] = "skipped"
