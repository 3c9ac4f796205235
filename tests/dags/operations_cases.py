"""DAGs for tests/operators/test_operations.py."""

import json
import os
from pathlib import Path

import polars as pl
from airflow.sdk import DAG

from airflow_dataflow_provider import (
    CsvDestination,
    Dataflow,
    DataflowOperator,
    MemorySource,
    StageInput,
    StageOutput,
    TransformationSequence,
    Validate,
    VoidDestination,
)


def note_rejects(context, counts):
    ti = context["ti"]
    Path(context["params"]["folder"], f"{ti.task_id}.{ti.try_number}.json").write_text(json.dumps(counts))


def broken(context, counts):
    raise RuntimeError("The pager is down.")


def checking(numbers, **options):
    valid = MemorySource({"n": numbers}, name="rows") >> Validate({"n": pl.col("n") > 0}, name="is valid", **options)
    valid >> CsvDestination("{{ params.folder }}/{{ ti.task_id }}.csv", name="out")
    valid.errors >> VoidDestination(name="rejects")
    return Dataflow(valid)


with DAG("operations_counts", default_args={"on_rejects_callback": note_rejects}):
    DataflowOperator(task_id="clean", flow=checking([1]))
    DataflowOperator(task_id="passes", flow=checking([1, 2, 3, -1, -2]), on_rejects_callback=[broken, note_rejects])
    DataflowOperator(task_id="fails", flow=checking([1, -1, -2], max_errors=1), retries=1, retry_delay=0)

with DAG("operations_clean"):
    own = {"staging": os.path.join(os.environ["AIRFLOW_HOME"], "own_staging")}
    with TransformationSequence("own", **own) as sequence:
        sequence.add_stage("read", Dataflow(MemorySource({"n": [1]}) >> StageOutput()))
        sequence.add_stage("save", Dataflow(StageInput() >> VoidDestination()), pool="operations_clean")
    with TransformationSequence("templated", staging="{{ params.folder }}") as sequence:
        sequence.add_stage("read", Dataflow(MemorySource({"n": [1]}) >> StageOutput()))
        sequence.add_stage("save", Dataflow(StageInput() >> VoidDestination()))
