"""The DAG for tests/databases/test_live.py. Each run gets a folder, as `params.folder`."""

import os
import signal
from datetime import timedelta
from pathlib import Path

from airflow.sdk import DAG, get_current_context

from airflow_dataflow_provider import Dataflow, DataflowOperator, DbDestination, DbSource, ParquetDestination


def die_twice():
    if get_current_context()["ti"].try_number <= 2:
        os.kill(os.getpid(), signal.SIGKILL)


with DAG("database_load_once", params={"folder": "", "low": 2}, template_searchpath=str(Path(__file__).parent)):
    orders = DbSource(conn_id="load_once", sql="database_cases.sql", parameters={"note": "{{ run_id }}"})
    loaded = DbDestination(conn_id="load_once", table="loaded", mode="append", publish="early", on_completion=die_twice)
    orders >> loaded
    loaded.errors >> ParquetDestination("{{ params.folder }}/rejects.parquet")
    DataflowOperator(task_id="load", flow=Dataflow(orders), retries=1, retry_delay=timedelta(0))
