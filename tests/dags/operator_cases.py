"""DAGs for tests/operators/test_live.py. Each run gets a folder, as `params.folder`."""

import os
import signal
import time
from datetime import timedelta
from pathlib import Path

import polars as pl
from airflow.sdk import DAG, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from airflow_dataflow_provider import (
    BatchTransformation,
    CsvDestination,
    CsvSource,
    Dataflow,
    DataflowOperator,
    DerivedColumn,
    Filter,
    MemorySource,
    ParquetDestination,
    RowTransformation,
    VoidDestination,
    templated,
)

OUT = "{{ params.folder }}/{{ ti.task_id }}.parquet"


def note(name, text):
    with Path(get_current_context()["params"]["folder"], name).open("a") as file:
        print(text, file=file)


with DAG("operator_templates"):

    @task
    def rows():
        return [{"n": 1, "text": "{{ 1 + 1 }}"}, {"n": 0, "text": "dropped"}]

    def slowly(batch):
        time.sleep(6)
        return batch

    shared = MemorySource(rows(), name="rows") >> Filter(pl.col("n") > 0) >> BatchTransformation(slowly)
    shared >> ParquetDestination("{{ params.folder }}/{{ ds }}_{{ task.op_kwargs.part }}.parquet", name="out")
    DataflowOperator.partial(task_id="load", flow=Dataflow(shared)).expand(op_kwargs=[{"part": "a"}, {"part": "b"}])

with DAG("operator_run_values"):

    @task
    def batch():
        return {"id": 7, "note": "{{ 1 + 1 }}"}

    audit = DerivedColumn({"day": templated("{{ ds }}", pl.Date), "batch": templated(batch())})
    audited = MemorySource({"n": [1]}) >> audit >> ParquetDestination(OUT)
    DataflowOperator(task_id="load", flow=Dataflow(audited))

with DAG("operator_secret"):
    path = "{{ params.folder }}/{{ conn.operator_secret.password }}.parquet"
    DataflowOperator(task_id="load", flow=Dataflow(MemorySource([{"n": 1}]) >> ParquetDestination(path)))
    missing = MemorySource([{"path": f"{path}.missing"}]) >> RowTransformation(lambda row: os.stat(row["path"]))
    DataflowOperator(task_id="fail", flow=Dataflow(missing >> VoidDestination()))


def get_stuck(*_):
    note(f"{get_current_context()['ti'].task_id}.pid", os.getpid())
    time.sleep(600)


def stuck_flow():
    source = MemorySource([{"n": 1}])
    source >> ParquetDestination(OUT)
    MemorySource([{"n": 2}]) >> (stuck := BatchTransformation(get_stuck)) >> VoidDestination()
    return Dataflow(source, stuck)


def note_end(context):
    Path(context["params"]["folder"], f"{context['ti'].task_id}.ended").write_text(str(time.time()))


with DAG("operator_stops", default_args={"on_failure_callback": note_end}):
    DataflowOperator(task_id="terminated", flow=stuck_flow())
    DataflowOperator(task_id="terminated_building", flow=lambda: get_stuck())
    DataflowOperator(task_id="marked_failed", flow=stuck_flow())
    DataflowOperator(task_id="timed_out", flow=stuck_flow(), execution_timeout=timedelta(seconds=5))


def raising(error):
    def function(_):
        raise error

    return function


with DAG("operator_verdicts", default_args={"retries": 1, "retry_delay": 0}):
    for name, step in {
        "skips": BatchTransformation(raising(AirflowSkipException("nothing today"))),
        "fails": RowTransformation(raising(AirflowFailException("never again"))),
    }.items():
        DataflowOperator(task_id=name, flow=Dataflow(MemorySource([{"n": 1}]) >> step >> ParquetDestination(OUT)))


class DiesOncePublished(DataflowOperator):
    def summarize(self, result, context):
        if context["ti"].try_number == 1:
            os.kill(os.getpid(), signal.SIGKILL)


with DAG("operator_rewrite"):
    doubled = CsvSource("{{ params.folder }}/n.csv") >> DerivedColumn({"n": pl.col("n") * 2})
    doubled >> CsvDestination("{{ params.folder }}/n.csv")
    DiesOncePublished(task_id="load", flow=Dataflow(doubled), retries=1, retry_delay=timedelta(0))
