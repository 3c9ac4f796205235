"""The DAGs for tests/databases/test_live.py. Each run gets a folder, as `params.folder`, and its own connection."""

import os
import signal
import sqlite3
import time
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

from airflow_dataflow_provider import (
    CsvSource,
    Dataflow,
    DataflowOperator,
    DbDestination,
    DbSource,
    MemorySource,
    ParquetDestination,
)

DB = "{{ run_id }}"
RETRIES = {"retries": 1, "retry_delay": timedelta(0)}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_twice():
    if get_current_context()["ti"].try_number <= 2:
        die()


def end_as_told(context, _result):
    """Comes after the flow has published, and before Airflow hears of a success."""
    order = Path(context["params"]["folder"], f"try{context['ti'].try_number}")
    while not order.exists():
        time.sleep(0.05)
    if order.read_text() == "die":
        die()
    if order.read_text() == "fail":
        raise AirflowFailException


def append(table="t"):
    return DbDestination(conn_id=DB, table=table, mode="append", name="rows")


with DAG("database_load_once", params={"folder": "", "low": 2}, template_searchpath=str(Path(__file__).parent)):
    orders = DbSource(conn_id=DB, sql="database_cases.sql", parameters={"note": "{{ run_id }}"})
    loaded = DbDestination(conn_id=DB, table="loaded", mode="append", publish="early", on_completion=die_twice)
    orders >> loaded
    loaded.errors >> ParquetDestination("{{ params.folder }}/rejects.parquet")
    DataflowOperator(task_id="load", flow=Dataflow(orders), **RETRIES)

with DAG("database_watermark", params={"folder": ""}):
    new = DbSource(conn_id=DB, sql="SELECT id FROM orders WHERE id > (SELECT id FROM marks)") >> append()
    newest = DbSource(conn_id=DB, sql="SELECT 0 AS name, max(id) AS id FROM orders")
    newest >> DbDestination(conn_id=DB, table="marks", mode="upsert", keys="name")
    DataflowOperator(task_id="load", flow=Dataflow(new, newest), post_execute=end_as_told, **RETRIES)

with DAG("database_mapped", params={"folder": ""}):

    @task
    def find(params):
        return sorted(map(str, Path(params["folder"]).glob("*.csv")))

    @task.dataflow(post_execute=end_as_told, **RETRIES)
    def load(path, run_id):
        return Dataflow(CsvSource(path) >> DbDestination(conn_id=run_id, table="t", mode="append"))

    load.expand(path=find())

with DAG("database_truncated", params={"folder": ""}):

    @task
    def truncate(params):
        with sqlite3.connect(Path(params["folder"], "live.db")) as connection:
            connection.execute("DELETE FROM t WHERE id > 0")

    flow = Dataflow(MemorySource({"id": [1]}) >> append())
    truncate() >> DataflowOperator(task_id="load", flow=flow, post_execute=end_as_told, **RETRIES)

with DAG("database_append", params={"folder": ""}):
    flow = Dataflow(MemorySource({"id": [1, 2, 3]}) >> append())
    DataflowOperator(task_id="load", flow=flow, post_execute=end_as_told, **RETRIES)
