import sqlite3
from decimal import Decimal

import polars as pl
import pytest
from airflow.sdk import DAG, task

from airflow_dataflow_provider import (
    ComponentFailed,
    CsvSource,
    Dataflow,
    DataflowOperator,
    DbDestination,
    DbSource,
    DerivedColumn,
    InvalidFlow,
    Lookup,
    MemorySource,
    ParquetDestination,
    StageInput,
    StageOutput,
    TransformationSequence,
    VoidDestination,
    WaitTransformation,
    XComSignal,
)
from airflow_dataflow_provider.testing import run_flow

ORDERS = [{"customer": 1, "price": Decimal("1.5"), "unused": 0}, {"customer": 9, "price": Decimal(2), "unused": 0}]
SOURCES = {"orders": ORDERS, "customers": [{"customer": 1, "region": "north"}]}
CLOSED = str(XComSignal("close_books", key="closed"))


@pytest.fixture
def load(tmp_path):
    orders = CsvSource(
        "s3://{{ params.bucket }}/{{ macros.ds_add(ds, -1) }}.csv",
        schema={"price": pl.Decimal(10, 2)},
        columns=["customer", "price"],
        name="orders",
    )
    orders.errors >> VoidDestination(name="rejects")
    known = orders >> Lookup(on="customer", name="known")
    DbSource(conn_id="crm", table="customers", name="customers") >> known.reference
    known.no_match >> ParquetDestination(f"{tmp_path}/{{{{ ds_nodash }}}}.parquet", name="orphans")
    gate = known >> WaitTransformation(XComSignal("close_books", key="closed"))
    gate >> DbDestination(conn_id="dwh", table="sales", mode="replace", where={"day": "{{ ds }}"}, name="sales")
    with DAG("sales", params={"bucket": "lake"}):
        task(lambda: None, task_id="close_books")()
        return DataflowOperator(task_id="load", flow=Dataflow(orders))


def test_a_production_task_runs_with_its_ends_in_memory(load, tmp_path, mocker):
    connect = mocker.spy(sqlite3.dbapi2, "connect")
    outcome = run_flow(load, sources=SOURCES, signals={CLOSED: 7}, logical_date="2024-03-01")
    assert outcome.written["sales"].rows == [{"customer": 1, "price": Decimal("1.50"), "region": "north"}]
    assert outcome.written["orphans"].frame.schema == {"customer": pl.Int64, "price": pl.Decimal(10, 2)}
    assert outcome.written["rejects"].rows == []
    assert outcome["known"].rows_in == 2
    assert outcome.signals == {CLOSED: 7}
    assert outcome.components["orders"].path == "s3://lake/2024-02-29.csv"
    assert outcome.components["sales"].where == {"day": "2024-03-01"}
    assert list(tmp_path.iterdir()) == []
    connect.assert_not_called()


def test_the_task_is_left_as_it_was(load):
    for bucket in ("first", "second"):
        outcome = run_flow(load, sources=SOURCES, signals={CLOSED: 1}, params={"bucket": bucket})
        assert outcome.components["orders"].path == f"s3://{bucket}/1999-12-31.csv"


def test_a_destination_can_stay_real_and_a_source_can_stand_in(load, tmp_path):
    (tmp_path / "sample.csv").write_text("customer,price\n9,3\n")
    sources = SOURCES | {"orders": CsvSource(tmp_path / "sample.csv")}
    outcome = run_flow(load, sources=sources, signals={CLOSED: 1}, real=["orphans"])
    assert pl.read_parquet(tmp_path / "20000101.parquet").rows() == [(9, 3)]
    assert "orphans" not in outcome.written


def test_a_signal_can_fail(load):
    with pytest.raises(ComponentFailed, match="books are open"):
        run_flow(load, sources=SOURCES, signals={CLOSED: RuntimeError("books are open")})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sources": SOURCES}, "Fire it with signals="),
        ({"sources": {"order": []}}, r"sources= names 'order'.*\['orders', 'customers'\]"),
        ({"signals": {"closed": 1}}, "signals= names 'closed'"),
        ({"real": ["known"]}, "real= names 'known'"),
    ],
)
def test_a_missing_or_wrong_name_is_refused(load, arguments, message):
    with pytest.raises(InvalidFlow, match=message):
        run_flow(load, **arguments)


def labelled(label, ds):
    label = DerivedColumn({"label": pl.lit(f"{label} {ds}")})
    return Dataflow(MemorySource([{"id": 1}]) >> label >> VoidDestination(name="out"))


@pytest.mark.parametrize(
    "form",
    [
        lambda: labelled,
        lambda: task.dataflow(labelled),
        lambda: task.dataflow(labelled)(label="other"),
        lambda: task.dataflow(labelled).expand(label=["x", "y"]),
        lambda: DataflowOperator.partial(task_id="each", flow=labelled).expand(op_kwargs=[{"label": "x"}]),
    ],
)
def test_every_form_of_function_is_taken(form):
    with DAG("forms"):
        flow = form()
    outcome = run_flow(flow, op_kwargs={"label": "a"}, logical_date="2024-03-01")
    assert outcome.written["out"].rows == [{"id": 1, "label": "a 2024-03-01"}]


def test_xcoms_and_more_context_fill_templates():
    with DAG("xcoms"):
        ids = task(lambda: None, task_id="ids")()
        paths = task(lambda day: None, task_id="paths").expand(day=[1])
        path = "{{ var.value.root }}/{{ ti.xcom_pull('ids', key='file') }}"
        out = [MemorySource(ids), CsvSource(paths, name="files")] >> ParquetDestination(path, name="out")
        load = DataflowOperator(task_id="load", flow=Dataflow(out))
    outcome = run_flow(
        load,
        sources={"files": [{"id": 2}]},
        xcoms={"ids": [{"id": 1}], ("ids", "file"): "a.parquet"},
        context={"var": {"value": {"root": "/lake"}}},
    )
    assert sorted(outcome.written["out"].frame["id"]) == [1, 2]
    assert outcome.components["out"].path == "/lake/a.parquet"


def test_stand_ins_keep_their_waits_and_callbacks():
    order = []
    first = MemorySource([{"id": 1}]) >> ParquetDestination(
        "unwritten.parquet", publish="early", on_completion=lambda: order.append("written")
    )
    again = CsvSource("absent.csv", wait_for=first, on_completion=lambda: order.append("read"), name="again")
    run_flow(Dataflow(first, again >> VoidDestination()), sources={"again": [{"id": 1}]})
    assert order == ["written", "read"]


def test_a_stage_runs_alone():
    with DAG("stages") as dag, TransformationSequence("enrich", key="id") as sequence:
        sequence.add_stage("read", Dataflow(MemorySource([{"id": 1}]) >> StageOutput()))
        sequence.add_stage(
            "double", Dataflow(StageInput() >> DerivedColumn({"two": pl.col("id") * 2}) >> StageOutput())
        )
        sequence.add_stage("load", Dataflow(StageInput() >> VoidDestination()))
    outcome = run_flow(dag.get_task("enrich.double"), sources={"stage_input": [{"id": 4}]})
    assert outcome.written["stage_output"].rows == [{"id": 4, "two": 8}]
