"""Tasks that leave the Dataflow tab in each of its states, and one for lineage."""

import json
import os
import signal
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Asset, task
from airflow.sdk.exceptions import AirflowRescheduleException, AirflowSkipException
from airflow.sdk.log import mask_secret

from airflow_dataflow_provider import (
    Aggregate,
    ApprovalSignal,
    ConditionalSplit,
    CsvSource,
    Dataflow,
    DataflowError,
    DataflowOperator,
    DbDestination,
    DerivedColumn,
    ExternalSignal,
    Filter,
    Lookup,
    Map,
    MemorySource,
    ParquetDestination,
    RowTransformation,
    Signal,
    SignalInbox,
    Sort,
    UnionAll,
    Validate,
    VoidDestination,
    WaitTransformation,
)

MARKUP = "</script><img src=x onerror=alert(1)>"
LONG_NAME = "long_name_" * 17 + "xx"


class Approval(Signal):
    def __init__(self, path):
        self.path = Path(path)

    def wait(self, context):
        while not self.path.exists():
            context.sleep(0.1)

    def __str__(self):
        return "the approval"


class Slow(Map):
    def transform(self, batch):
        time.sleep(batch.height / 100_000)
        return batch


class Refuse(Map):
    def transform(self, batch):
        raise DataflowError(f"the service refused the key hunter2-secret {MARKUP}.", "The row: private-value")


class Die(Map):
    def transform(self, batch):
        os.kill(os.getpid(), signal.SIGKILL)


class Pause(Map):
    def transform(self, batch):
        time.sleep(batch.height / 10)
        return batch


class Skip(Map):
    def transform(self, batch):
        raise AirflowSkipException("nothing to do for private-value")


class Postpone(Map):
    def transform(self, batch):
        raise AirflowRescheduleException(datetime.now(UTC) + timedelta(days=1))


def orders(count, name="orders"):
    ids = pl.int_range(count, eager=True)
    return MemorySource(pl.DataFrame({"id": ids, "customer": ids % 10, "quantity": ids % 100}), name=name)


def waiting(params):
    folder = Path(params["folder"])
    valid = orders(200_000) >> Validate({"sold": pl.col("quantity") > 0}, name="valid")
    valid.errors >> ParquetDestination(folder / "rejects.parquet", name="rejects")
    region = valid >> Slow(name="throttle") >> Lookup(on="customer", name="region")
    MemorySource(pl.DataFrame({"customer": range(9), "region": "north"}), name="customers") >> region.reference
    region.no_match >> VoidDestination(name="orphans")
    gate = region >> WaitTransformation(Approval(folder / "approved"), name="gate")
    gate >> ParquetDestination(folder / "sales.parquet", name="sales")
    return Dataflow(gate, memory_limit="4MB", batch_rows=50_000)


def failing(params):
    mask_secret("hunter2-secret")
    folder = Path(params["folder"])
    early = orders(5, "audit") >> ParquetDestination(folder / "early.parquet", publish="early", name="early")
    priced = orders(10) >> WaitTransformation(early) >> Refuse(name=MARKUP)
    return Dataflow(early, priced >> ParquetDestination(folder / "never.parquet", name="never"))


def forty():
    union = UnionAll(name="all_shops")
    for shop in ("north", "south", "east", "west", "online"):
        valid = orders(20_000, f"{shop}_orders") >> Validate({"sold": pl.col("quantity") > 0}, name=f"{shop}_valid")
        valid.errors >> VoidDestination(name=f"{shop}_rejects")
        valid >> DerivedColumn({"shop": pl.lit(shop)}, name=f"{shop}_label") >> union
    region = union >> Lookup(on="customer", name="region")
    MemorySource(pl.DataFrame({"customer": range(9), "region": "north"}), name="customers") >> region.reference
    region.no_match >> VoidDestination(name="orphans")
    sizes = {"small": pl.col("quantity") < 10, "medium": pl.col("quantity") < 50, "large": pl.col("quantity") < 90}
    split = region >> ConditionalSplit(sizes, name="by_size")
    for size, port in {**{size: split[size] for size in sizes}, "bulk": split.default}.items():
        total = port >> Aggregate({"units": pl.col("quantity").sum()}, by="shop", name=f"{size}_totals")
        total >> Sort(by="units", name=f"{size}_ranking") >> VoidDestination(name=f"{size}_report")
    region >> Filter(pl.col("shop") == "online", name="online") >> Slow() >> VoidDestination()
    return Dataflow(union)


def killed(params):
    folder = Path(params["folder"])
    held = orders(700, "first") >> ParquetDestination(folder / "killed.parquet", name="held")
    return Dataflow(
        held, orders(3) >> WaitTransformation(Approval(folder / "kill")) >> Die() >> VoidDestination(name="void")
    )


def timed_out(params):
    folder = Path(params["folder"])
    held = orders(700, "first") >> ParquetDestination(folder / "timed_out.parquet", name="held")
    gate = orders(3) >> WaitTransformation(Approval(folder / "never"), timeout=10)
    return Dataflow(held, gate >> VoidDestination())


def overdue(params):
    gate = orders(3) >> WaitTransformation(Approval(Path(params["folder"], "never")), name="gate")
    return Dataflow(gate >> ParquetDestination(Path(params["folder"], "overdue.parquet"), name="out"))


def postponed():
    return Dataflow(orders(3) >> Postpone() >> VoidDestination())


def skipped(params):
    return Dataflow(orders(3) >> Skip() >> ParquetDestination(Path(params["folder"], "skipped.parquet"), name="out"))


def retried(params, ti):
    folder = Path(params["folder"])
    os.environ["AIRFLOW_CONN_RETRIED"] = json.dumps({"conn_type": "sqlite", "host": str(folder / "retried.db")})
    table = DbDestination(conn_id="retried", table="t", mode="append", create=True, publish="early", name="before")
    before, new = orders(40, "old") >> table, orders(2, "new")
    if ti.try_number == 1:
        return Dataflow(before, new >> WaitTransformation(before) >> Refuse() >> VoidDestination())
    return Dataflow(before, new >> ParquetDestination(folder / "now.parquet", name="now"))


def share(row):
    return {"share": 1 / row["customer"], "name": {}["private-value"] if row["id"] == 7 else "known"}


def rejecting():
    rules = {"sold": pl.col("quantity") > 0, MARKUP: pl.col("id") >= 3}
    valid = orders(30, LONG_NAME) >> Validate(rules, name="valid")
    shares = valid >> RowTransformation(share, name="shares")
    for port in (valid.errors, shares.errors, shares):
        port >> VoidDestination()
    return Dataflow(valid)


@task.dataflow
def paused(tenths):
    return Dataflow(
        [orders(count, f"in_{count}") >> Pause(name=f"pause_{count}") >> VoidDestination() for count in tenths]
    )


def pay(params, ti, approval=None):
    signals = (
        [ApprovalSignal(approval)] if approval else [ExternalSignal("inbox", key=key) for key in ("finance", "audit")]
    )
    gate = orders(2) >> WaitTransformation(signals, timeout="2h", name="approval")
    return Dataflow(gate >> ParquetDestination(Path(params["folder"], f"{ti.id}.parquet"), name="payments"))


@task.dataflow
def mapped(count):
    return Dataflow(orders(count) >> VoidDestination())


with DAG("ui_tab", params={"folder": ""}):
    DataflowOperator(task_id="waiting", flow=waiting, outlets=[Asset("ui_sales")])
    for build in (failing, forty, killed, timed_out, skipped, postponed, rejecting):
        DataflowOperator(task_id=build.__name__, flow=build)
    DataflowOperator(task_id="retried", flow=retried, retries=1, retry_delay=3600)
    DataflowOperator(task_id="overdue", flow=overdue, execution_timeout=timedelta(seconds=15))
    mapped.expand(count=[1111, 2222])
    paused.expand(tenths=[[11, 12], [1, 40]])
    EmptyOperator(task_id="plain")

with DAG("ui_pay", params={"folder": ""}):
    SignalInbox(task_id="inbox")
    DataflowOperator(task_id="pay", flow=pay, deferrable=True)
    DataflowOperator(task_id="pay_on_a_worker", flow=pay)

with DAG("ui_approval", params={"folder": ""}):
    ApprovalOperator(task_id="approve", subject="Pay?")
    DataflowOperator(task_id="pay", flow=pay, op_kwargs={"approval": "approve"}, deferrable=True)
    DataflowOperator(task_id="pay_rescheduled", flow=pay, op_kwargs={"approval": "approve"})

with DAG("ui_lineage", params={"folder": ""}):
    source = CsvSource("{{ params.folder }}/in*.csv")
    source >> ParquetDestination("{{ params.folder }}/out.parquet")
    source >> DbDestination(conn_id="ui_lineage", table="copied", mode="append", create=True)
    DataflowOperator(task_id="load", flow=Dataflow(source))
