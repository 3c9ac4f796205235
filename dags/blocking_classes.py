"""Three paths side by side, one of each blocking class: a conversion, a merge join and a sort.

The sources are slow on purpose, so that the live counts show the difference: the conversion gives each row as it
gets it, the merge join gives rows a little behind its inputs, and the sort gives nothing until its input has ended.
"""

import time

import polars as pl
from airflow.sdk import DAG

from airflow_dataflow_provider import (
    CustomSource,
    DataConversion,
    Dataflow,
    DataflowOperator,
    MergeJoin,
    Sort,
    VoidDestination,
)

ORDERS = 40_000
LINES = 120_000
BATCHES = 20
PAUSE_SECONDS = 0.5


def slowly(rows: pl.DataFrame):
    for batch in rows.iter_slices(rows.height // BATCHES):
        time.sleep(PAUSE_SECONDS)
        yield batch


def order_lines():
    line = pl.int_range(LINES)
    return slowly(pl.select(order=line // (LINES // ORDERS), line=line, quantity=line * 7 % 40 + 1))


def orders():
    order = pl.int_range(ORDERS)
    return slowly(pl.select(order=order, customer=order % 500))


def build_flow() -> Dataflow:
    convert = CustomSource(order_lines, name="to_convert") >> DataConversion({"quantity": pl.String}, name="convert")
    convert >> VoidDestination(name="converted")

    join = MergeJoin(on="order", name="merge_join")
    CustomSource(order_lines, name="lines") >> join.left
    CustomSource(orders, name="orders") >> join.right
    join >> VoidDestination(name="joined")

    sort = CustomSource(order_lines, name="to_sort") >> Sort("quantity", name="sort")
    sort >> VoidDestination(name="sorted")
    return Dataflow(convert, join, sort)


with DAG("blocking_classes", schedule=None, doc_md=__doc__, tags=["dataflow"]) as dag:
    DataflowOperator(task_id="compare", flow=build_flow())
