"""A source opens its file only once Airflow's FileSensor has seen the marker that says it is whole."""

import os
import time
from pathlib import Path

from airflow.providers.standard.sensors.filesystem import FileSensor
from airflow.sdk import DAG, task
from airflow.settings import AIRFLOW_HOME

from airflow_dataflow_provider import CsvSource, Dataflow, DataflowOperator, ParquetDestination, SensorSignal

# FileSensor needs a connection, and a new Airflow has none.
os.environ.setdefault("AIRFLOW_CONN_EXAMPLE_FILES", "fs://")
DELIVERY = "{{ params.folder }}/{{ dag_run.run_after | ts_nodash }}"

with DAG("wait_for_file", doc_md=__doc__, params={"folder": f"{AIRFLOW_HOME}/examples/wait_for_file"}):

    @task
    def deliver(folder):
        """Stands in for another system."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "rates.csv").write_text("currency,rate\nEUR,1.08\nGBP,1.27\n")
        time.sleep(3)
        Path(folder, "_SUCCESS").touch()

    delivered = SensorSignal(FileSensor, filepath=f"{DELIVERY}/_SUCCESS", fs_conn_id="example_files")
    rates = CsvSource(f"{DELIVERY}/rates.csv", wait_for=[delivered], wait_timeout="10m")
    rates >> ParquetDestination("{{ params.folder }}/rates.parquet")

    deliver(DELIVERY)
    DataflowOperator(task_id="load", flow=Dataflow(rates), deferrable=True)
