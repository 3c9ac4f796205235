"""Stage1 creates the order items and Stage2 prices them. Stage3a and Stage3b then run at the same time."""

import polars as pl
from airflow.sdk import DAG
from airflow.settings import AIRFLOW_HOME

from airflow_dataflow_provider import (
    Dataflow,
    DerivedColumn,
    MemorySource,
    ParquetDestination,
    Sleep,
    StageInput,
    StageOutput,
    TransformationSequence,
)

items = MemorySource([{"item": "bolt", "quantity": 3, "price": 4}, {"item": "nut", "quantity": 5, "price": 2}])
net = DerivedColumn({"net": pl.col("quantity") * pl.col("price")})


def saving(name, value):
    """Sleep stands in for a slow service, so that the two stages can be seen side by side."""
    destination = ParquetDestination("{{ params.folder }}/" + f"{name}.parquet")
    return Dataflow(StageInput() >> Sleep("1s") >> DerivedColumn({name: value}) >> destination)


with (
    DAG("transformation_sequence", doc_md=__doc__, params={"folder": f"{AIRFLOW_HOME}/examples/sequence"}),
    TransformationSequence("TransSeq", key="item") as sequence,
):
    sequence.add_stage("Stage1", Dataflow(items >> StageOutput()))
    sequence.add_stage("Stage2", Dataflow(StageInput() >> net >> StageOutput()))
    sequence.add_stage("Stage3a", saving("tax", pl.col("net") / 4))
    sequence.add_stage("Stage3b", saving("shipping", pl.col("quantity") * 2))

    sequence.make_non_sequential()
    sequence.remove_transition("Stage3a", "Stage3b")
    sequence.add_transition("Stage2", "Stage3b")
