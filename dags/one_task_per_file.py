"""One mapped task for each file: each converts its CSV file to Parquet, and fails or retries alone."""

from pathlib import Path

import polars as pl
from airflow.sdk import DAG, task
from airflow.settings import AIRFLOW_HOME

from airflow_dataflow_provider import CsvSource, Dataflow, DerivedColumn, ParquetDestination

with DAG("one_task_per_file", doc_md=__doc__, params={"folder": f"{AIRFLOW_HOME}/examples/one_task_per_file"}):

    @task
    def receive_files(params):
        """Stands in for a delivery, and lists it."""
        folder = Path(params["folder"])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "north.csv").write_text("item,quantity\nbolt,3\nnut,5\n")
        (folder / "south.csv").write_text("item,quantity\nwasher,8\n")
        return sorted(str(path) for path in folder.glob("*.csv"))

    @task.dataflow(map_index_template="{{ task.op_kwargs.path.rpartition('/')[2] }}")
    def convert(path):
        shop = DerivedColumn({"shop": pl.lit(Path(path).stem)})
        return Dataflow(CsvSource(path) >> shop >> ParquetDestination(Path(path).with_suffix(".parquet")))

    convert.expand(path=receive_files())
