"""`templated()`, and templates inside values that have `template_fields`."""

from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
from airflow.sdk import DAG, task

from airflow_dataflow_provider import (
    Aggregate,
    BatchTransformation,
    Between,
    ComponentFailed,
    ConditionalSplit,
    Dataflow,
    DataflowOperator,
    DbDestination,
    DerivedColumn,
    Filter,
    InvalidFlow,
    Map,
    MemorySource,
    ParquetSource,
    Pivot,
    Sleep,
    Validate,
    VoidDestination,
    templated,
)
from airflow_dataflow_provider.testing import run_flow

N = pl.col("n")


def flow_of(step):
    return Dataflow(MemorySource({"k": ["a", "a"], "n": [1, 2]}) >> step >> VoidDestination(name="out"))


def with_xcom(value, make_step):
    with DAG("test"):
        step = make_step(task(lambda: None, task_id="value")())
        load = DataflowOperator(task_id="load", flow=flow_of(step))
    assert load.upstream_task_ids == {"value"}
    return run_flow(load, xcoms={"value": value}).written["out"].frame


class Scale(Map):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def transform(self, batch):
        return batch.with_columns(N * self.factor)


@pytest.mark.parametrize(
    ("make_step", "expected"),
    [
        (lambda two: Filter(two == N), [2]),
        (lambda two: DerivedColumn({"n": N * two + two}), [4, 6]),
        (lambda two: DerivedColumn({"n": pl.concat_list(N).list.eval(pl.element() * two).list.first()}), [2, 4]),
        (lambda two: Validate({"small": two >= N}), [1, 2]),
        (lambda two: Aggregate({"n": (N * two).sum() + two}, by="k"), [8]),
        (lambda two: Sleep(per_row=two), [1, 2]),
        (Scale, [2, 4]),
    ],
)
def test_it_works_wherever_an_expression_does(make_step, expected):
    assert with_xcom(2, lambda value: make_step(templated(value)))["n"].to_list() == expected


def test_it_works_in_a_source_a_split_and_a_pivot(tmp_path):
    pl.DataFrame({"i": [0] * 3, "k": ["a"] * 3, "n": [1, 2, 3]}).write_parquet(tmp_path / "n.parquet")
    two = templated("{{ params.two }}", pl.Int8)
    split = ParquetSource(tmp_path / "n.parquet", filter=two <= N) >> ConditionalSplit({"two": two == N})
    split["two"] >> Pivot("k", "i", (N * two).sum()) >> VoidDestination(name="two")
    split.default >> VoidDestination(name="rest")
    flow = Dataflow(split)

    written = run_flow(flow, params={"two": 2}).written
    assert (written["two"].rows, written["rest"].frame["n"].to_list()) == ([{"i": 0, "a": 4}], [3])
    assert run_flow(flow, params={"two": 3}).written["two"].rows == [{"i": 0, "a": 9}]


@pytest.mark.parametrize(
    ("template", "dtype", "expected"),
    [
        ("{{ ds }}", None, "2024-05-01"),
        ("{{ ds }}", pl.Date, date(2024, 5, 1)),
        ("{{ ds }}", pl.Datetime, datetime(2024, 5, 1)),
        ("{{ ts }}", pl.Datetime("ns", "UTC"), datetime(2024, 5, 1, tzinfo=UTC)),
        ("{{ logical_date }}", pl.Datetime("us", "Asia/Tokyo"), datetime(2024, 5, 1, tzinfo=UTC)),
        ("{{ 1.5 }}", pl.Decimal(9, 2), Decimal("1.50")),
        ("{{ 1 > 2 }}", pl.Boolean, False),
    ],
)
def test_jinja_gives_the_type_that_is_asked_for(template, dtype, expected):
    flow = flow_of(DerivedColumn({"v": templated(template, dtype)}))
    values = run_flow(flow, logical_date="2024-05-01").written["out"].frame["v"]
    assert (values.to_list(), values.dtype) == ([expected] * 2, dtype or pl.String)


@pytest.mark.parametrize("value", ["n", "{{ ds }}", "'; DROP TABLE t", "", [1, 2], {"a": 1}, 2**40, 0.5, date.max])
def test_a_value_stays_data(value):
    assert with_xcom(value, lambda xcom: DerivedColumn({"v": templated(xcom)}))["v"].to_list() == [value] * 2


@pytest.mark.parametrize(("wanted", "expected"), [([2, 3], [2]), ([], [])])
def test_a_list_is_a_set_to_look_in(wanted, expected):
    assert with_xcom(wanted, lambda xcom: Filter(N.is_in(templated(xcom))))["n"].to_list() == expected


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        (None, pl.Int64, "has no value"),
        (1.75, pl.Int64, "gave 1.75, which does not fit Int64"),
        ("", pl.Date, "does not fit Date"),
        ("01/02/2024", pl.Date, "does not fit Date"),
        (3, pl.Date, "does not fit Date"),
        ([1, "a"], None, "does not fit one Polars type"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(value, dtype, message):
    with pytest.raises(InvalidFlow, match=f"derived_column: templated.*{message}"):
        with_xcom(value, lambda xcom: DerivedColumn({"v": templated(xcom, dtype)}))


def test_a_flow_that_a_function_builds_is_filled_too():
    outcome = run_flow(lambda: flow_of(DerivedColumn({"v": templated("{{ ds }}")})))
    assert outcome.written["out"].frame["v"][0] == "2000-01-01"


def test_it_fails_where_nothing_fills_it():
    with pytest.raises(InvalidFlow, match=r"filter has templated\(...\) in its condition, which only a task fills"):
        flow_of(Filter(templated("{{ 1 }}") < N)).run()
    with pytest.raises(ComponentFailed, match="only in a component's own expressions"):
        run_flow(flow_of(BatchTransformation(lambda batch: batch.with_columns(v=templated("{{ ds }}")))))
    with pytest.raises(InvalidFlow, match="takes Jinja text"):
        templated(5)


def test_the_stored_form_shows_the_template():
    load = DataflowOperator(task_id="load", flow=flow_of(Filter(pl.col("k") == templated("{{ ds }}"))))
    assert load.flow.serialize()["filter"] == {"condition": ["{{ ds }}"]}


def test_a_value_with_template_fields_is_rendered_on_a_copy():
    with DAG("test"):
        days = Between("{{ ds }}", task(lambda: None, task_id="end")())
        table = DbDestination(conn_id="dwh", table="t", mode="replace", where={"day": days}, name="out")
        flow = Dataflow(MemorySource({"n": [1]}) >> table)
        load = DataflowOperator(task_id="load", flow=flow)

    assert load.upstream_task_ids == {"end"}
    assert load.flow.serialize()["out"]["where"] == {"day": {"low": "{{ ds }}", "high": "<PlainXComArg>"}}
    rendered = run_flow(load, xcoms={"end": "2000-02-01"}).components["out"]
    assert (rendered.where, days.low) == ({"day": Between("2000-01-01", "2000-02-01")}, "{{ ds }}")
    with pytest.raises(InvalidFlow, match="in its where, which only a task fills"):
        flow.run()
