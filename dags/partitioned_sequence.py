"""One stage runs as two mapped tasks, each of which totals its own share of the customers."""

import polars as pl
from airflow.sdk import DAG
from airflow.settings import AIRFLOW_HOME

from airflow_dataflow_provider import (
    Aggregate,
    Dataflow,
    MemorySource,
    ParquetDestination,
    StageInput,
    StageOutput,
    TransformationSequence,
)

orders = MemorySource([{"customer": number % 10, "amount": number} for number in range(100)])
totals = Aggregate({"total": pl.col("amount").sum()}, by="customer")

with (
    DAG("partitioned_sequence", doc_md=__doc__, params={"folder": f"{AIRFLOW_HOME}/examples/partitioned_sequence"}),
    TransformationSequence("sales") as sequence,
):
    sequence.add_stage("read", Dataflow(orders >> StageOutput()))
    sequence.add_stage(
        "total", Dataflow(StageInput() >> totals >> StageOutput()), partitions=2, partition_by="customer", retries=2
    )
    sequence.add_stage("save", Dataflow(StageInput() >> ParquetDestination("{{ params.folder }}/totals.parquet")))
