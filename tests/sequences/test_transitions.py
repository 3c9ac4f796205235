import copy
import json
import subprocess
import sys

import pytest
from airflow.sdk import DAG, BaseOperator, TaskGroup

from airflow_dataflow_provider import (
    Dataflow,
    DataflowError,
    InvalidFlow,
    MemorySource,
    Sleep,
    StageInput,
    StageOutput,
    TransformationSequence,
    VoidDestination,
)
from tests.sequences.running import Run, collecting, creating, passing, sequence_in
from tests.support.airflow import ROOT

ROWS = [{"id": 1}]


def ending(stage=None):
    return Dataflow(StageInput(stage) >> VoidDestination())


def links(dag):
    return {(task.task_id, following) for task in dag.tasks for following in task.downstream_task_ids}


def add_four(sequence):
    for name, flow in {"1": creating(ROWS), "2": passing(), "3a": ending(), "3b": ending()}.items():
        sequence.add_stage(name, flow)


def test_stages_run_in_list_order_and_the_group_links_like_any_other():
    with DAG("dag") as dag:
        with TransformationSequence("s", default_args={"retries": 3}) as sequence:
            first = sequence.add_stage("a", creating(ROWS), pool="etl")
            second = sequence.add_stage("b", passing(), partitions=2, retries=5)
            sequence.add_stage("c", ending())
        BaseOperator(task_id="start") >> sequence >> BaseOperator(task_id="end")
    assert links(dag) == {("start", "s.a"), ("s.a", "s.b"), ("s.b", "s.c"), ("s.c", "end")}
    assert (first.pool, first.retries, second.retries) == ("etl", 3, 5)
    assert links(copy.deepcopy(dag)) == links(dag)


def test_editing_transitions_and_after_give_the_same_tasks():
    with sequence_in("x") as edited:
        add_four(edited)
        edited.make_non_sequential()
        assert edited.transitions == [("1", "2"), ("2", "3a"), ("3a", "3b")]
        edited.remove_transition("3a", "3b")
        edited.add_transition("2", "3b")
    with sequence_in("x") as short:
        for name, flow in {"1": creating(ROWS), "2": passing(), "3a": ending()}.items():
            short.add_stage(name, flow)
        short.add_stage("3b", ending(), after=["2"])
    assert links(edited.dag) == links(short.dag) == {("s.1", "s.2"), ("s.2", "s.3a"), ("s.2", "s.3b")}
    assert edited.dag.get_task("s.3b").upstream_task_ids == {"s.2"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s.add_transition("3a", "2"), r"cycle: .*3a => 2.*remove_transition"),
        (lambda s: s.add_transition("2", "1"), "cycle: 1 => 2 => 1"),
        (lambda s: s.add_transition("2", "2"), "cycle"),
        (lambda s: s.add_transition("2", "4"), "no stage '4'.*1, 2, 3a, 3b"),
        (lambda s: s.add_stage("4", ending(), after=["5"]), "no stage '5'"),
        (lambda s: s.remove_transition("1", "3a"), "no transition 1 => 3a. It has: 1 => 2"),
        (lambda s: s.remove_transition("2", "3a"), r"3a is unreachable.*add_transition\('1', '3a'\)"),
        (lambda s: s.add_stage("4", creating(ROWS), after=[]), "parallel with the first stage, 1"),
        (lambda s: s.add_stage("4", passing(), after="2"), "reads the StageOutput of 4"),
        (lambda s: s.add_stage("4", ending(), after="3a"), "4 has a StageInput, but gets no items from 3a"),
        (lambda s: s.add_stage("4", ending("2"), after="1"), "2 does not run before it"),
        (lambda s: s.add_stage("4", ending("9")), "no stage '9'"),
        (lambda s: s.add_transition("1", "3a"), "3a rejoins 1 and 2, but s has no key"),
        (lambda s: s.add_stage("2", ending()), "'2' is taken"),
        (lambda s: s.add_stage("4", ending(), when=True), "when= takes a function"),
        (lambda s: s.add_stage("4", "text"), "flow= takes"),
        (lambda s: s.add_stage("4", Dataflow(StageInput() >> [StageOutput(), StageOutput()])), "2 StageOutputs"),
    ],
)
def test_faults_are_refused_when_the_dag_is_parsed(edit, message):
    with pytest.raises(InvalidFlow, match=message), sequence_in("x") as sequence:
        add_four(sequence)
        sequence.make_non_sequential()
        sequence.remove_transition("3a", "3b")
        sequence.add_transition("2", "3b")
        edit(sequence)


def test_a_sequential_order_cannot_be_edited():
    with pytest.raises(InvalidFlow, match=r"Call make_non_sequential\(\)"), sequence_in("x") as sequence:
        add_four(sequence)
        sequence.remove_transition("3a", "3b")


def test_the_first_stage_has_no_input():
    with pytest.raises(InvalidFlow, match="first stage of s, which creates"), sequence_in("x") as sequence:
        sequence.add_stage("1", ending())


def test_a_sequence_built_without_a_block_is_checked_when_airflow_loads_the_dag():
    dag = DAG("dag")
    sequence = TransformationSequence("s", dag=dag, parent_group=TaskGroup("outer", dag=dag))
    sequence.add_stage("1", creating(ROWS))
    with pytest.raises(InvalidFlow, match=r"No stage of outer\.s reads the StageOutput of 1"):
        dag.resolve_template_files()
    sequence.add_stage("2", ending())
    dag.resolve_template_files()


def test_a_built_flow_is_checked_before_it_reads(tmp_path):
    with sequence_in(tmp_path) as sequence:
        sequence.add_stage("1", creating(ROWS))
        sequence.add_stage("2", lambda: passing())
    with pytest.raises(InvalidFlow, match="reads the StageOutput of 2"):
        Run(sequence).all()


def test_a_built_flow_that_hands_nothing_on_is_not_empty_input(tmp_path):
    with sequence_in(tmp_path) as sequence:
        sequence.add_stage("1", lambda: Dataflow(MemorySource(ROWS) >> VoidDestination()))
        collecting(sequence)
    with pytest.raises(InvalidFlow, match="gets no items from 1"):
        Run(sequence).all()


@pytest.mark.parametrize("pause", [Sleep(0), lambda: Dataflow(Sleep(0))])
def test_a_pause_passes_the_items_on(tmp_path, pause):
    with sequence_in(tmp_path) as sequence:
        sequence.add_stage("1", creating(ROWS))
        sequence.add_stage("pause", pause)
        rows = collecting(sequence)
    Run(sequence).all()
    assert rows.rows == ROWS


def test_only_a_last_stage_with_when_needs_an_end_task():
    with sequence_in("x") as sequence:
        sequence.add_stage("1", creating(ROWS))
        sequence.add_stage("2", passing(), when=lambda: True)
        assert [task.task_id for task in sequence.leaves] == ["s.sequence_end"]
        last = sequence.add_stage("3", ending())
        own = sequence.add_stage("4", ending(), after="2", trigger_rule="all_done")
    assert sorted(sequence.dag.task_ids) == ["s.1", "s.2", "s.3", "s.4"]
    assert (last.trigger_rule, own.trigger_rule) == ("none_failed", "all_done")


def test_stage_components_run_only_in_a_stage():
    for flow in (ending(), creating(ROWS)):
        with pytest.raises(DataflowError, match="add_stage"):
            flow.run()


@pytest.mark.parametrize(
    ("executors", "configured", "arguments", "refused"),
    [
        ("CeleryExecutor", "", {}, True),
        ("CeleryExecutor", "/var/staging", {}, True),
        ("CeleryExecutor", "file:///mnt/shared", {}, False),
        ("CeleryExecutor", "s3://bucket/prefix", {}, False),
        ("LocalExecutor,KubernetesExecutor", "", {}, False),
        ("LocalExecutor,KubernetesExecutor", "", {"executor": "KubernetesExecutor"}, True),
        ("CeleryExecutor,here:airflow.executors.local_executor.LocalExecutor", "", {"executor": "here"}, False),
    ],
)
def test_a_local_default_is_refused_on_a_remote_executor(monkeypatch, executors, configured, arguments, refused):
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", executors)
    monkeypatch.setenv("AIRFLOW__DATAFLOW__STAGING", configured)

    def build(staging):
        with sequence_in(staging) as sequence:
            sequence.add_stage("1", creating(ROWS), **arguments)
            sequence.add_stage("2", ending(), **arguments)

    build("/mnt/shared")
    if refused:
        with pytest.raises(InvalidFlow, match=r'default staging.*staging="s3://'):
            build(None)
    else:
        build(None)


def test_each_parse_gives_the_same_dag_version():
    script = """
import json, runpy, sys
from airflow.sdk import DAG
from airflow.sdk.definitions._internal.contextmanager import DagContext
from airflow.serialization.serialized_objects import DagSerialization
DagContext.current_autoregister_module_name = "__main__"
for path in sys.argv[1:]:
    runpy.run_path(path)
dags = sorted((dag for dag, _ in DagContext.autoregistered_dags), key=lambda dag: dag.dag_id)
print(json.dumps([DagSerialization.to_dict(dag) for dag in dags], sort_keys=True))
"""
    command = [
        sys.executable,
        "-c",
        script,
        ROOT / "tests/dags/sequence_cases.py",
        ROOT / "dags/partitioned_sequence.py",
    ]
    parses = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (json.loads(parse.communicate()[0].splitlines()[-1]) for parse in parses)
    assert len(first) == 5
    assert first == second


def test_a_stage_can_be_named_by_its_task():
    with DAG("dag") as dag, TransformationSequence("s") as sequence:
        first = sequence.add_stage("a", creating(ROWS))
        second = sequence.add_stage("b", ending(), partitions=2)
        third = sequence.add_stage("c", ending(), after=[second])
        sequence.remove_transition(second, third)
        sequence.add_transition(first, third)
    assert links(dag) == {("s.a", "s.b"), ("s.a", "s.c")}
