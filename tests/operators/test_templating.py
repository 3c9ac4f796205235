"""What a flow looks like to Airflow: its templates, its dependencies and its serialized form."""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, ObjectStoragePath, literal, task

from airflow_dataflow_provider import (
    Dataflow,
    DataflowOperator,
    DbSource,
    InvalidFlow,
    MemoryDestination,
    MemorySource,
    ParquetDestination,
    ParquetSource,
    TaskSignal,
    VoidDestination,
    WaitForSignalSensor,
    XComSignal,
)
from tests.support.airflow import ROOT


def built(flow, *, dag=None, op_kwargs=None, **context):
    """The flow that a task would run."""
    operator = DataflowOperator(task_id="load", flow=flow, op_kwargs=op_kwargs, dag=dag or DAG("test"))
    operator = operator.prepare_for_execution()
    context = {"ds": "2024-03-01", "task": operator, **context}
    operator.render_template_fields(context)
    return operator.build_flow(context)


def rendered(source, **options):
    return next(iter(built(Dataflow(source >> VoidDestination()), **options).graph())).component


@pytest.mark.parametrize("kind", [str, Path, ObjectStoragePath])
def test_a_path_is_rendered_on_a_copy(kind):
    source = ParquetSource(kind("/in/{{ ds }}.parquet"))

    assert str(rendered(source).path) == "/in/2024-03-01.parquet"
    assert "{{ ds }}" in str(source.path)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT '{{ ts }}'", "'ts' is undefined, as this run has no logical date"),
        ("SELECT {{ params.nope }}", "has no attribute 'nope'"),
        ("SELECT {{ 1", "unexpected end of template"),
        ("nope.sql", "there is no nope.sql in the DAG's folder"),
    ],
)
def test_a_template_that_cannot_be_rendered_names_its_component(sql, message):
    with pytest.raises(InvalidFlow, match=f"orders cannot render .*{message}") as refusal:
        rendered(DbSource(conn_id="shop", sql=sql, name="orders"), params={})
    assert sql in str(refusal.value)


def test_signals_are_rendered_on_copies():
    signal = TaskSignal("publish", dag_id="rates", run_id="daily_{{ ds }}")

    assert rendered(MemorySource([], wait_for=signal)).wait_for[0].run_id == "daily_2024-03-01"
    assert signal.run_id == "daily_{{ ds }}"


def test_a_sql_file_is_read_from_the_search_path_but_a_parameter_is_not(tmp_path):
    (tmp_path / "day.sql").write_text("select '{{ ds }}', :file")
    source = DbSource(conn_id="db", sql="day.sql", parameters={"file": "backup.sql", "day": "{{ ds }}"})
    source = rendered(source, dag=DAG("test", template_searchpath=str(tmp_path)))

    assert source.sql == "select '2024-03-01', :file"
    assert source.parameters == {"file": "backup.sql", "day": "2024-03-01"}


@pytest.mark.parametrize("native", [False, True])
def test_only_text_with_a_template_is_touched(native):
    rows = [{"day": "{{ ds }}", "code": "007", "list": "[1]", "note": "end\n", "kept": literal("{{ ds }}")}]
    source = rendered(MemorySource(rows), dag=DAG("test", render_template_as_native_obj=native))

    assert source.data == [{"day": "2024-03-01", "code": "007", "list": "[1]", "note": "end\n", "kept": "{{ ds }}"}]


def test_long_data_is_left_alone_unless_it_starts_with_a_template():
    rows = [{"text": "plain"}] * 5000 + [{"text": "{{ not jinja"}]
    frame = pl.DataFrame({"text": ["{{ ds }}"]})

    assert rendered(MemorySource(rows)).data is rows
    assert rendered(MemorySource(frame)).data is frame
    assert rendered(MemorySource([{"day": "{{ ds }}"}] * 5000)).data == [{"day": "2024-03-01"}] * 5000


def test_a_memory_destination_gets_the_rows_of_the_rendered_flow():
    kept = MemorySource([{"day": "{{ ds }}"}]) >> MemoryDestination()
    built(Dataflow(kept)).run()

    assert kept.rows == [{"day": "2024-03-01"}]


def test_a_function_takes_context_and_arguments_whose_text_stays_text():
    def build(ds, name):
        return Dataflow(MemorySource([{"day": ds, "name": name}]) >> kept)

    kept = MemoryDestination()
    built(build, op_kwargs={"name": literal("{{ ds }} {{ 1 + 1 }}")}, unused=1).run()

    assert kept.rows == [{"day": "2024-03-01", "name": "{{ ds }} {{ 1 + 1 }}"}]


def test_a_template_in_a_built_flow_is_refused_rather_than_written_as_a_name():
    with pytest.raises(InvalidFlow, match="Give the function an argument named ds"):
        built(lambda: Dataflow(MemorySource([]) >> ParquetDestination("{{ ds }}.parquet")))


def test_execute_runs_with_no_airflow_as_in_a_unit_test():
    operator = DataflowOperator(task_id="load", flow=Dataflow(MemorySource([{"n": 1}]) >> VoidDestination(name="out")))

    assert operator.execute({})["out"]["rows_in"] == 1


def test_what_is_not_a_flow_is_refused():
    with pytest.raises(InvalidFlow, match="got a MemorySource"):
        built(MemorySource([]))
    with pytest.raises(InvalidFlow, match="returned a NoneType"):
        built(lambda: None)


def test_xcom_arguments_set_dependencies_but_signallers_do_not():
    with DAG("test") as dag:
        rows, path, run, sibling = (EmptyOperator(task_id=name).output for name in ("rows", "path", "run", "sibling"))
        signals = [XComSignal(sibling), TaskSignal("far", dag_id="other", run_id=run)]
        flow = Dataflow(MemorySource({"a": [rows]}, wait_for=signals) >> ParquetDestination(path))
        operators = [
            DataflowOperator(task_id="plain", flow=flow),
            DataflowOperator.partial(task_id="mapped", flow=flow).expand(op_kwargs=[{}]),
        ]
        sensors = [
            WaitForSignalSensor(task_id="sensor", wait_for=signals),
            WaitForSignalSensor.partial(task_id="sensors", wait_for=signals).expand(timeout=[1]),
        ]
        decorated = task.dataflow(lambda path: flow, task_id="decorated")(path).operator

    assert [each.upstream_task_ids for each in operators] == [{"rows", "path", "run"}] * 2
    assert [each.upstream_task_ids for each in sensors] == [{"run"}] * 2
    assert decorated.upstream_task_ids == {"path"}
    assert copy.deepcopy(dag).task_ids == dag.task_ids


def test_an_xcom_becomes_the_data_unrendered():
    dag = DAG("test")
    ti = SimpleNamespace(
        map_index=-1, task=EmptyOperator(task_id="any", dag=dag), xcom_pull=lambda *_, **__: [{"text": "{{ ds }}"}]
    )
    source = MemorySource(EmptyOperator(task_id="rows", dag=dag).output)

    assert rendered(source, dag=dag, ti=ti).data == [{"text": "{{ ds }}"}]


def test_the_stored_form_has_no_rows_or_credentials():
    rows = MemorySource([{"card": "4111"}] * 100_000), MemorySource({"card": ["4111"]})
    remote = ParquetSource("sftp://me:hunter2/with@signs@files.example/in/a?.parquet?sig=abc123&v=2")
    stored = json.dumps(
        DataflowOperator(task_id="load", flow=Dataflow([*rows, remote] >> VoidDestination())).flow.serialize()
    )

    assert "files.example/in/a?.parquet" in stored
    assert len(stored) < 500
    assert not any(secret in stored for secret in ("4111", "hunter2", "signs", "abc123"))


def test_the_serialized_dags_are_the_same_in_every_process():
    script = """
import json, runpy, sys
from airflow.sdk.definitions._internal.contextmanager import DagContext
from airflow.serialization.serialized_objects import DagSerialization
DagContext.current_autoregister_module_name = "dags"
sys.modules["dags"] = sys
for path in sys.argv[1:]:
    runpy.run_path(path)
print(sorted(json.dumps(DagSerialization.to_dict(dag), sort_keys=True) for dag, _ in DagContext.autoregistered_dags))
"""
    files = [ROOT / "tests/dags/operator_cases.py", ROOT / "tests/dags/signal_cases.py"]
    first, second = (
        subprocess.check_output([sys.executable, "-c", script, *files], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert b"operator_templates" in first
    assert first.splitlines()[-1] == second.splitlines()[-1]
