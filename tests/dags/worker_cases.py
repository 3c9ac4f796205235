"""DAGs for tests/rows/test_workers_live.py."""

import logging
import os
import time
from pathlib import Path

import polars as pl
from airflow.sdk import DAG, Variable, task
from airflow.sdk.exceptions import AirflowSkipException

from airflow_dataflow_provider import (
    CsvDestination,
    Dataflow,
    DataflowOperator,
    MemorySource,
    RowTransformation,
    VoidDestination,
)

log = logging.getLogger(__name__)
FACTOR = 3


class Unlucky(Exception):
    pass


def tripled(number):
    if number == 13:
        log.info("Turning down %s", number)
        raise Unlucky(number)
    return number * FACTOR


def triple(row):
    return {"n": tripled(row["n"]), "pid": os.getpid()}


def ask_airflow(row):
    return {"rate": Variable.get("rate", default=1)}


def skip(row):
    raise AirflowSkipException("Nothing to do.")


def broken(row):
    raise MemoryError("It ran out.")


def calling(fn, rows):
    step = MemorySource(pl.DataFrame({"n": range(rows)})) >> RowTransformation(fn, workers=2)
    step >> CsvDestination("{{ params.folder }}/{{ ti.task_id }}.csv")
    step.errors >> CsvDestination("{{ params.folder }}/{{ ti.task_id }}_errors.csv")
    return Dataflow(step)


with DAG("workers_calls"):
    DataflowOperator(task_id="triple", flow=calling(triple, 1_000))
    DataflowOperator(task_id="ask_airflow", flow=calling(ask_airflow, 1))
    DataflowOperator(task_id="skip", flow=calling(skip, 1))
    DataflowOperator(task_id="broken", flow=calling(broken, 1))

with DAG("workers_stuck"):

    @task.dataflow
    def stuck(params):
        def wait(row):
            Path(params["folder"], f"{os.getppid()} {os.getpid()}").touch()
            return time.sleep(600)

        return Dataflow(MemorySource({"n": [1, 2]}) >> RowTransformation(wait, workers=2) >> VoidDestination())

    stuck()
