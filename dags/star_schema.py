"""TPC-H into a star, over three nights. It needs `tpchgen-cli` and a connection `examples_db`."""

import subprocess
from datetime import date, datetime

import polars as pl
from airflow.sdk import DAG, task
from airflow.settings import AIRFLOW_HOME

import airflow_dataflow_provider as df

DWH = "examples_db"
DAY = f"{AIRFLOW_HOME}/examples/star_schema/{{{{ ds }}}}"


@task
def deliver(folder, ds):
    """Stands for the source system. Some customers move each night, and some arrive after their first orders."""
    subprocess.run(["tpchgen-cli", "parquet", "-s", "0.1", "-T", "customer,orders", "-o", folder], check=True)
    day, key = date.fromisoformat(ds), pl.col("c_custkey")
    customers = pl.read_parquet(f"{folder}/customer.parquet").filter((key % 7 > 0) | (day.day == 3))
    nation = (pl.col("c_nationkey") + (key % 10 < day.day).cast(int)) % 25
    customers.select(key, "c_name", "c_mktsegment", nation).write_parquet(f"{folder}/snapshot.parquet")
    pl.read_parquet(f"{folder}/orders.parquet").filter(o_orderdate=day).write_parquet(f"{folder}/new.parquet")


customers = df.ParquetSource(f"{DAY}/snapshot.parquet") >> df.DimensionDestination(
    conn_id=DWH,
    table="dim_customer",
    keys="c_custkey",
    type2=["c_mktsegment", "c_nationkey"],
    type1=["c_name"],
    effective="{{ ds }}",
    current="is_current",
    inferred="is_inferred",
    create=True,
    surrogate_key="customer_key",
)

# Each order gets the version of its customer that was in force on its date. One who is not known yet is inferred.
customer = df.DbLookup(
    conn_id=DWH,
    table="dim_customer",
    on={"o_custkey": "c_custkey"},
    columns=["customer_key"],
    as_of="o_orderdate",
    between=("valid_from", "valid_to"),
    insert_missing={"is_inferred": True, "is_current": True},
)

facts = df.DbDestination(
    conn_id=DWH,
    table="fact_orders",
    mode="replace",
    where={"loaded_for": "{{ ds }}"},
    create=True,
    checks={"no order twice": "SELECT count(*) = count(DISTINCT o_orderkey), count(*) AS orders FROM fact_orders"},
)
audit = df.DerivedColumn({"loaded_for": df.templated("{{ ds }}", pl.Date)})
df.ParquetSource(f"{DAY}/new.parquet") >> customer >> audit >> facts

nights = {"schedule": "@daily", "start_date": datetime(1995, 1, 1), "end_date": datetime(1995, 1, 3), "catchup": True}
with DAG("star_schema", doc_md=__doc__, max_active_runs=1, **nights):
    deliver(DAY) >> df.DataflowOperator(task_id="load", flow=df.Dataflow(customers, facts))
