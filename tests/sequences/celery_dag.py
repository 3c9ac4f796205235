"""The DAG of test_celery.py. The first try of one partition stops halfway, and says which process it is."""

import os
import time
from pathlib import Path

import polars as pl
from airflow.sdk import DAG

from airflow_dataflow_provider import (
    Aggregate,
    Dataflow,
    DbDestination,
    DerivedColumn,
    Map,
    ParquetSource,
    StageInput,
    StageOutput,
    TransformationSequence,
)


class StopHalfway(Map):
    def __init__(self, note):
        super().__init__()
        self.note, self.seen = note, 0

    def transform(self, batch):
        self.seen += batch.height
        if self.note and self.seen > 100_000:
            self.note.write_text(str(os.getpid()))
            time.sleep(600)
        return batch


def price(ti, params):
    stop = StopHalfway((ti.map_index, ti.try_number) == (1, 1) and Path(params["folder"], "stopped"))
    net = DerivedColumn({"net": pl.col("quantity") * pl.col("price")})
    return Dataflow(StageInput() >> net >> stop >> StageOutput(), memory_limit="16MB")


orders = ParquetSource("s3://{{ params.bucket }}/orders/*.parquet", conn_id="local_s3")
totals = Aggregate({"orders": pl.len(), "net": pl.col("net").sum()}, by="customer")
load = DbDestination(conn_id="postgres", table="totals", mode="append")

with (
    DAG("sequence_on_celery", default_args={"retries": 2, "retry_delay": 0}),
    TransformationSequence(
        "s", key="id", staging="s3://{{ params.bucket }}/staging", staging_conn_id="local_s3"
    ) as sequence,
):
    sequence.add_stage("read", Dataflow(orders >> StageOutput()), partitions=2)
    sequence.add_stage("price", price, partitions=2)
    sequence.add_stage("load", Dataflow(StageInput() >> totals >> load), partitions=2, partition_by="customer")
