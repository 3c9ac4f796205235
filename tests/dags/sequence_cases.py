"""DAGs for tests/sequences/test_live.py. Each run gets a folder, as `params.folder`."""

import time
from pathlib import Path

import polars as pl
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, task, task_group
from airflow.sdk.exceptions import AirflowSkipException

from airflow_dataflow_provider import (
    Dataflow,
    DerivedColumn,
    Filter,
    MemorySource,
    ParquetDestination,
    Sleep,
    StageInput,
    StageOutput,
    TransformationSequence,
)

STAGING = "{{ params.folder }}/staging"


def numbers(count=20):
    return Dataflow(MemorySource([{"id": n} for n in range(count)]) >> StageOutput())


def saving():
    return Dataflow(StageInput() >> ParquetDestination("{{ params.folder }}/out.parquet"))


with DAG("sequence_rejoin"), TransformationSequence("s", key="id", staging=STAGING) as sequence:

    def doubled(ti):
        if (ti.map_index, ti.try_number) == (1, 1):
            raise RuntimeError("The first try of partition 1 fails.")
        keep = Filter(pl.col("id") % 2 == 0)
        return Dataflow(StageInput() >> keep >> DerivedColumn({"twice": pl.col("id") * 2}) >> StageOutput())

    sequence.add_stage("read", numbers())
    sequence.add_stage("even", doubled, partitions=2, retries=1, retry_delay=0)
    sequence.add_stage("small", Dataflow(StageInput() >> Filter(pl.col("id") < 10) >> StageOutput()), after="read")
    sequence.add_stage("save", saving(), after=["even", "small"])


with DAG("sequence_skips"):

    @task
    def gate(params):
        if params["closed"]:
            raise AirflowSkipException

    with TransformationSequence("s", staging=STAGING) as sequence:
        sequence.add_stage("read", numbers())
        sequence.add_stage(
            "none", Dataflow(StageInput() >> Filter(pl.lit(False)) >> StageOutput()), when=lambda params: False
        )
        sequence.add_stage("save", saving())
        sequence.add_stage("last", saving(), after="read", when=lambda context: context["ti"].try_number > 5)

    gate() >> sequence >> EmptyOperator(task_id="report")


def hold_if_paused(context):
    while context["params"]["pause"] and not Path(context["params"]["folder"], "go").exists():
        time.sleep(0.1)


with DAG("sequence_pause"), TransformationSequence("s", staging=STAGING, retention=0) as sequence:
    sequence.add_stage("read", numbers())
    sequence.add_stage("pause", Dataflow(Sleep("8s")), when=lambda params: params["pause"])
    sequence.add_stage("save", saving(), pre_execute=hold_if_paused)


with DAG("sequence_in_mapped_group"):

    @task_group
    def each(count):
        def save(params, ti):
            return Dataflow(StageInput() >> ParquetDestination(Path(params["folder"], f"{ti.map_index}.parquet")))

        with TransformationSequence("s", staging=STAGING) as sequence:
            sequence.add_stage("read", numbers, op_kwargs={"count": count})
            sequence.add_stage("save", save)

    each.expand(count=[2, 3])
