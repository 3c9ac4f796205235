"""The same work as our tasks and as hand-written ones. A run's conf names its input and its output folder."""

import polars as pl
from airflow.sdk import DAG, task

from airflow_dataflow_provider import (
    Aggregate,
    Dataflow,
    DataflowOperator,
    DerivedColumn,
    Filter,
    ParquetDestination,
    ParquetSource,
    StageInput,
    StageOutput,
    TransformationSequence,
)

INPUT, OUTPUT = "{{ dag_run.conf.input }}", "{{ dag_run.conf.output }}/out.parquet"
SMALL = pl.col("l_quantity") < 40
NET = {"net": pl.col("l_extendedprice") - pl.col("l_discount")}


def written():
    return ParquetDestination(OUTPUT, compression="snappy")


@task
def by_hand(source, target, filtering, deriving):
    rows = pl.scan_parquet(source)
    rows = rows.filter(SMALL) if filtering else rows
    (rows.with_columns(**NET) if deriving else rows).sink_parquet(target, compression="snappy")
    return target


with DAG("operator_flow"):
    DataflowOperator(
        task_id="load", flow=Dataflow(ParquetSource(INPUT) >> Filter(SMALL) >> DerivedColumn(NET) >> written())
    )

with DAG("operator_polars"):
    by_hand(INPUT, OUTPUT, filtering=True, deriving=True)

with DAG("sequence_flow"), TransformationSequence("stages") as sequence:
    sequence.add_stage("filter", Dataflow(ParquetSource(INPUT) >> Filter(SMALL) >> StageOutput()))
    sequence.add_stage("derive", Dataflow(StageInput() >> DerivedColumn(NET) >> written()))

with DAG("sequence_polars"):
    filtered = by_hand(INPUT, "{{ dag_run.conf.output }}/stage.parquet", filtering=True, deriving=False)
    by_hand(filtered, OUTPUT, filtering=False, deriving=True)


@task
def totals_by_hand(source, target, filtering):
    rows = pl.scan_parquet(source)
    rows = (rows.filter(SMALL) if filtering else rows).with_columns(**NET)
    rows.group_by("l_returnflag").agg(pl.col("net").sum()).sink_parquet(target, compression="snappy")


def totals(rows):
    return rows >> DerivedColumn(NET) >> Aggregate({"net": pl.col("net").sum()}, by="l_returnflag") >> written()


with DAG("operator_totals_flow"):
    DataflowOperator(task_id="load", flow=Dataflow(totals(ParquetSource(INPUT) >> Filter(SMALL))))

with DAG("operator_totals_polars"):
    totals_by_hand(INPUT, OUTPUT, filtering=True)

with DAG("sequence_totals_flow"), TransformationSequence("stages") as sequence:
    sequence.add_stage("filter", Dataflow(ParquetSource(INPUT) >> Filter(SMALL) >> StageOutput()))
    sequence.add_stage("totals", Dataflow(totals(StageInput())))

with DAG("sequence_totals_polars"):
    filtered = by_hand(INPUT, "{{ dag_run.conf.output }}/stage.parquet", filtering=True, deriving=False)
    totals_by_hand(filtered, OUTPUT, filtering=False)
