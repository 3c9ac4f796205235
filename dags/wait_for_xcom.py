"""A flow reads and transforms while a sibling task works, and writes as soon as that task pushes an XCom."""

import time

import polars as pl
from airflow.sdk import DAG, task
from airflow.settings import AIRFLOW_HOME

from airflow_dataflow_provider import (
    CsvDestination,
    Dataflow,
    DataflowOperator,
    DerivedColumn,
    MemorySource,
    WaitTransformation,
    XComSignal,
)

with DAG("wait_for_xcom", doc_md=__doc__, params={"folder": f"{AIRFLOW_HOME}/examples/wait_for_xcom"}):

    @task
    def close_books(ti):
        time.sleep(3)
        ti.xcom_push("closed", True)
        time.sleep(3)  # The flow does not wait for this part.

    orders = MemorySource([{"price": 4, "quantity": 3}, {"price": 10, "quantity": 1}])
    (
        orders
        >> DerivedColumn({"net": pl.col("price") * pl.col("quantity")})
        >> WaitTransformation(XComSignal("close_books", key="closed", expect=True), timeout="10m")
        >> CsvDestination("{{ params.folder }}/sales.csv")
    )

    close_books()
    DataflowOperator(task_id="load", flow=Dataflow(orders))
