"""The task group that users build."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

from airflow.sdk import TaskGroup, TriggerRule

from airflow_dataflow_provider.compute.relational import name_list
from airflow_dataflow_provider.connectors.files.storage import PathLike, path_text
from airflow_dataflow_provider.engine import Component, Dataflow, Duration, InvalidFlow, to_seconds
from airflow_dataflow_provider.operators.stage import StageOperator
from airflow_dataflow_provider.orchestration.airflow_internals import remove_task
from airflow_dataflow_provider.orchestration.sequences import settings
from airflow_dataflow_provider.orchestration.sequences.partitions import PartitionedFlow
from airflow_dataflow_provider.orchestration.sequences.shares import Partitioning
from airflow_dataflow_provider.orchestration.sequences.skipping import SequenceEnd
from airflow_dataflow_provider.orchestration.sequences.stage import Role, Stage
from airflow_dataflow_provider.orchestration.sequences.stage_graph import StageGraph

MAX_PARTITIONS = 1024
_END = "sequence_end"


class TransformationSequence(TaskGroup):
    """A task group in which each stage is a dataflow task, and each transition a dependency.

    Stages run in the order of adding, unless transitions say otherwise. The first creates the items and runs alone.
    Rows pass from a `StageOutput` to the next `StageInput` as files under `staging`.

    Args:
        group_id: The group's name, and the prefix of its tasks' ids.
        key: The column or columns that tell items apart, on which parallel stages rejoin.
        staging: A folder, a URL or an `ObjectStoragePath` that every worker can reach. The default is
            `[dataflow] staging`.
        staging_conn_id: The connection to that store.
        retention: How long a finished run's files are kept. The default is `[dataflow] staging_retention`.
        group_arguments: Those of `TaskGroup`, such as `default_args`.

    Example:
        >>> from airflow.sdk import DAG
        >>> def adding(column):
        ...     return Dataflow(StageInput() >> DerivedColumn({column: pl.col("net") * 0.1}) >> StageOutput())
        >>> with DAG("sales"), TransformationSequence("enrich", key="id") as sequence:
        ...     _ = sequence.add_stage("read", Dataflow(ParquetSource("in.parquet") >> StageOutput()))
        ...     _ = sequence.add_stage("tax", adding("tax"))
        ...     _ = sequence.add_stage("fee", adding("fee"), after=["read"])
        ...     _ = sequence.add_stage("save", Dataflow(StageInput() >> VoidDestination()), after=["tax", "fee"])
        >>> sequence.transitions
        [('read', 'tax'), ('read', 'fee'), ('tax', 'save'), ('fee', 'save')]
    """

    def __init__(
        self,
        group_id: str,
        *,
        key: str | Sequence[str] | None = None,
        staging: PathLike | None = None,
        staging_conn_id: str | None = None,
        retention: Duration | None = None,
        **group_arguments: Any,
    ) -> None:
        super().__init__(group_id, **group_arguments)
        self._graph = StageGraph(self.group_id or group_id, [] if key is None else name_list(key, f"{group_id}: key"))
        self._staging_arguments = {
            "staging": path_text(staging),
            "staging_conn_id": staging_conn_id,
            "staging_retention": None if retention is None else to_seconds(retention),
        }
        self._sequential = True
        self._tasks: dict[str, Any] = {}
        self._own_trigger_rule: set[str] = set()
        self._end: SequenceEnd | None = None

    @property
    def transitions(self) -> list[tuple[str, str]]:
        """Each stage with a stage that runs immediately after it."""
        return [(name, following) for name in self._graph.stages for following in self._graph.after(name)]

    def add_stage(
        self,
        name: str,
        flow: Dataflow | Component | Callable[..., Dataflow],
        *,
        after: Any = None,
        when: Callable[..., object] | None = None,
        partitions: int | None = None,
        partition_by: str | Sequence[str] | None = None,
        **task_arguments: Any,
    ) -> Any:
        """Add a stage, and return its task.

        Args:
            name: The stage's name, and its task's id within the group.
            flow: A flow, any component of one, or a function that builds one when the task runs.
            after: The stages that it follows, by name or task, in place of the one added last. This makes the sequence
                non-sequential.
            when: A function of the task's context, or of its entries by name, as in `lambda params: ...`. If it
                returns false the stage is skipped, and its input passes on.
            partitions: Run it as this many mapped tasks, each on a share of the rows.
            partition_by: The columns whose hash gives a row's share. The default is the sequence's `key`, or else
                the keys of the stage's upsert.
            task_arguments: Those of `DataflowOperator`, such as `retries`, `pool` or `op_kwargs`.
        """
        graph = self._graph
        if name in graph.stages or name == _END:
            raise InvalidFlow(f"The name {name!r} is taken in {graph.name}. Give each stage its own.")
        if when is not None and not callable(when):
            raise InvalidFlow(f'{name}: when= takes a function, such as lambda params: params["full"].')
        before = list(graph.stages)[-1:] if after is None else [self._name_of(each) for each in _listed(after)]
        flow = Dataflow(flow) if isinstance(flow, Component) else flow
        role = Role.of(flow, name) if isinstance(flow, Dataflow) else None
        partitioning = self._partitioning(name, partitions, partition_by)
        if partitioning and isinstance(flow, Dataflow):
            PartitionedFlow(flow, partitioning, name)

        arguments: dict[str, Any] = {"flow": flow, "graph": graph, "stage": name, **self._staging_arguments}
        arguments |= {"task_id": name, "dag": self.dag, "task_group": self}
        task: Any = (
            StageOperator.partial(**arguments, **task_arguments).expand(partition=list(range(partitioning.partitions)))
            if partitioning
            else StageOperator(**arguments, **task_arguments)
        )
        if not self._staging_arguments["staging"] and (role is None or role.reads or role.writes):
            settings.check_default_staging(task.task_id, task.executor)
        if task.trigger_rule != TriggerRule.ALL_SUCCESS:
            self._own_trigger_rule.add(name)
        self._tasks[name] = task
        graph.stages[name] = Stage(name, task.task_id, role, when, partitioning)
        graph.transitions |= {(each, name) for each in before}
        self._sequential &= after is None
        self._link_tasks()
        return task

    def make_non_sequential(self) -> None:
        """Turn the order of the stages into transitions, which can then be edited."""
        self._sequential = False

    def add_transition(self, stage: str, following: str) -> None:
        """Run `following` immediately after `stage`."""
        stage, following = self._editable(stage, following)
        if stage == following:
            raise InvalidFlow(f"A transition from {stage} to itself is a cycle. Name another stage.")
        self._graph.transitions.add((stage, following))
        self._link_tasks()

    def remove_transition(self, stage: str, following: str) -> None:
        """Stop `following` from waiting for `stage`."""
        stage, following = self._editable(stage, following)
        if (stage, following) not in self._graph.transitions:
            known = ", ".join(" => ".join(each) for each in self.transitions) or "none"
            raise InvalidFlow(f"{self._graph.name} has no transition {stage} => {following}. It has: {known}.")
        self._graph.transitions.remove((stage, following))
        _unlink(self._tasks[stage], self._tasks[following])
        self._link_tasks()

    def __enter__(self) -> Self:
        super().__enter__()
        return self

    def __exit__(self, error_type: Any, error: Any, traceback: Any) -> None:
        super().__exit__(error_type, error, traceback)
        if error is None:
            self._graph.check()

    def _editable(self, stage: str, following: str) -> tuple[str, str]:
        if self._sequential:
            raise InvalidFlow(f"{self._graph.name} runs its stages in order. Call make_non_sequential() first.")
        return self._name_of(stage), self._name_of(following)

    def _name_of(self, stage: Any) -> str:
        """A stage is given by its name, or as the task that `add_stage` returned."""
        return self._graph[next((name for name, task in self._tasks.items() if task is stage), stage)].name

    def _partitioning(self, name: str, partitions: int | None, by: str | Sequence[str] | None) -> Partitioning | None:
        if partitions is None:
            if by is not None:
                raise InvalidFlow(f"{name} has partition_by=, but no partitions=. Say how many.")
            return None
        if type(partitions) is not int or not 1 <= partitions <= MAX_PARTITIONS:
            raise InvalidFlow(f"{name}: partitions is a whole number from 1 to {MAX_PARTITIONS}, not {partitions!r}.")
        return Partitioning(
            partitions, self._graph.key if by is None else tuple(name_list(by, f"{name}: partition_by"))
        )

    def _link_tasks(self) -> None:
        """Bring the tasks in line with the graph after every edit, so that the group can be linked at any time."""
        graph = self._graph
        for stage, following in graph.transitions:
            if self._tasks[following].task_id not in self._tasks[stage].downstream_task_ids:
                self._tasks[stage] >> self._tasks[following]
        optional = {name for name, stage in graph.stages.items() if stage.when is not None and name != graph.first}
        graph.spreading_skips = {*itertools.chain.from_iterable(map(graph.after, optional))} - self._own_trigger_rule
        for name in graph.stages.keys() - self._own_trigger_rule:
            rule = TriggerRule.NONE_FAILED if name in graph.spreading_skips else TriggerRule.ALL_SUCCESS
            self._tasks[name].trigger_rule = rule
        last = graph.stages.keys() - {stage for stage, _ in graph.transitions}
        self._link_end([self._tasks[name] for name in last], needed=bool(last & optional))

    def _link_end(self, last: list[Any], *, needed: bool) -> None:
        if self._end is None and needed:
            self._end = SequenceEnd(task_id=_END, dag=self.dag, task_group=self, trigger_rule=TriggerRule.NONE_FAILED)
        if self._end is not None:
            for task in self._tasks.values():
                _unlink(task, self._end)
            if needed or self._end.downstream_task_ids:
                last >> self._end
            else:
                remove_task(self._end)
                self._end = None


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return names if isinstance(names, list | tuple | set) else [names]  # type: ignore[list-item]


def _unlink(task: Any, following: Any) -> None:
    task.downstream_task_ids.discard(following.task_id)
    following.upstream_task_ids.discard(task.task_id)
