"""What a newcomer writes first either works, or is refused with the fix."""

import json
import threading
from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from airflow_dataflow_provider import (
    ERROR_COLUMNS,
    ComponentFailed,
    CsvDestination,
    CsvSource,
    Dataflow,
    DbDestination,
    DbSource,
    DerivedColumn,
    InvalidFlow,
    MemoryDestination,
    MemorySource,
    Validate,
    VoidDestination,
)
from tests.engine.parts import RejectOdd, numbers


def task(flow):
    from airflow.sdk import DAG

    from airflow_dataflow_provider import DataflowOperator

    return DataflowOperator(task_id="load", flow=flow, dag=DAG("slips"))


def test_a_component_in_a_tasks_flow_takes_no_more_links():
    source = numbers(1, name="shared")
    first = task(Dataflow(source >> VoidDestination()))
    with pytest.raises(InvalidFlow, match="shared already belongs to a task's flow"):
        source >> MemoryDestination()
    assert repr(first.flow) == "Dataflow(shared, void_destination)"


@pytest.mark.parametrize("named_by_source", [True, False])
def test_two_flows_that_share_a_component_cannot_both_be_tasks(named_by_source):
    source, flows = numbers(1, name="shared"), []
    for _ in range(2):
        load = source >> VoidDestination()
        flows.append(Dataflow(source if named_by_source else load))
    task(flows[0])
    with pytest.raises(InvalidFlow, match="shared already belongs to a task's flow"):
        task(flows[1])


def test_tasks_can_share_one_whole_flow():
    load = numbers(1) >> VoidDestination()
    flow = Dataflow(load)
    assert len({repr(task(each).flow) for each in (flow, flow, Dataflow(load))}) == 1


@pytest.mark.parametrize(
    "link",
    [
        lambda task, load: task >> load,
        lambda task, load: task >> Dataflow(load),
        lambda task, load: Dataflow(load) >> task,
        lambda task, load: numbers(1) >> task,
    ],
)
def test_linking_a_flow_to_a_task_names_the_operator(link):
    with pytest.raises(InvalidFlow, match="give it to DataflowOperator"):
        link(task(Dataflow(numbers(1) >> VoidDestination())), numbers(1) >> VoidDestination())


def test_linking_a_signal_names_the_wait():
    with pytest.raises(InvalidFlow, match="link a WaitTransformation"):
        numbers(1) >> threading.Event()


def test_an_unknown_argument_lists_the_known_ones():
    with pytest.raises(InvalidFlow, match=r"no argument sep=\. It takes: path, delimiter, .*conn_id, .*max_errors"):
        CsvSource("a.csv", sep=";")


@pytest.mark.parametrize(
    "build",
    [
        lambda: numbers(1) >> CsvDestination("{{ ds }}.csv"),
        lambda: CsvSource(["a.csv", "{{ params.folder }}/b.csv"]) >> VoidDestination(),
        lambda: DbSource(conn_id="shop", sql="SELECT '{{ ds }}'") >> VoidDestination(),
        lambda: numbers(1) >> DbDestination(conn_id="shop", table="t", mode="replace", where={"day": "{{ ds }}"}),
    ],
)
def test_a_template_outside_a_task_is_refused(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidFlow, match="which only a task fills"):
        Dataflow(build()).run()


@pytest.mark.parametrize("data", [[{"text": "{{ ds }}"}], {"text": ["{{ ds }}"]}])
def test_rows_may_hold_templates_outside_a_task(data):
    kept = MemorySource(data) >> MemoryDestination()
    Dataflow(kept).run()
    assert kept.rows == [{"text": "{{ ds }}"}]


def test_a_sources_rejects_and_later_ones_share_a_destination():
    row = {"^n$": 1, "day": date(2026, 3, 2), "price": Decimal("1.50"), "tags": ["é"], "blob": b"\xff"}
    source = MemorySource([row, row | {"^n$": "two"}], name="source")
    valid = source >> Validate({"never": pl.col("price") < 0}, name="valid")
    valid >> VoidDestination()
    rejects, own = [source.errors, valid.errors] >> MemoryDestination(), valid.errors >> MemoryDestination()
    Dataflow(source).run()
    assert rejects.frame.columns == ERROR_COLUMNS
    raw = dict(rejects.frame.select("_error_component", "_error_raw").rows())
    assert "two" in raw["source"]
    assert json.loads(raw["valid"]) == {
        "^n$": 1,
        "day": "2026-03-02",
        "price": "1.50",
        "tags": ["é"],
        "blob": r"b'\xff'",
    }
    assert own.frame.columns == [*row, *ERROR_COLUMNS]


def test_shared_rejects_have_the_same_columns_on_a_day_with_none():
    source = numbers(1)
    even = source >> RejectOdd()
    even >> VoidDestination()
    rejects = [source.errors, even.errors] >> MemoryDestination()
    Dataflow(source).run()
    assert (rejects.frame.columns, rejects.rows) == (ERROR_COLUMNS, [])


def test_error_rows_of_other_columns_are_refused_with_the_fix():
    first = numbers(2) >> RejectOdd()
    second = first >> DerivedColumn({"more": pl.lit(1)}) >> RejectOdd()
    second >> VoidDestination()
    [first.errors, second.errors] >> VoidDestination()
    with pytest.raises(ComponentFailed, match=r"Select\(\[\*ERROR_COLUMNS, key\]\)"):
        Dataflow(first).run()
