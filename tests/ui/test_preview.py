import itertools
import threading

import polars as pl
import pytest

from airflow_dataflow_provider import (
    Aggregate,
    ComponentFailed,
    CsvDestination,
    CustomDestination,
    CustomSource,
    Dataflow,
    DataflowOperator,
    DbDestination,
    Filter,
    InvalidFlow,
    Lookup,
    MemoryDestination,
    MemorySource,
    ParquetSource,
    Select,
    Validate,
    VoidDestination,
    WaitTransformation,
)

N = pl.col("n")


def test_it_shows_the_first_rows_at_each_output_and_leaves_the_flow_as_it_was():
    rows = MemorySource({"n": range(5000)}, name="rows")
    valid = rows >> Validate({"not two": N != 2}, name="valid")
    valid.errors >> VoidDestination()
    valid >> Filter(N > 4000, name="late") >> VoidDestination()
    out = valid >> Aggregate({"n": N.sum()}, name="total") >> MemoryDestination()
    flow = Dataflow(rows)
    explained = flow.explain()

    preview = flow.preview(rows=3)

    total = sum(range(5000)) - 2
    assert {name: frame["n"].to_list() for name, frame in preview.items()} == {
        "rows": [0, 1, 2],
        "valid": [0, 1, 3],
        "valid.errors": [2],
        "late": [4001, 4002, 4003],
        "total": [total],
    }
    assert "valid.errors\n" in repr(preview)
    assert flow.explain() == explained
    flow.run()
    assert out.rows == [{"n": total}]


def test_it_stops_reading_though_no_row_is_an_exception():
    endless = CustomSource(lambda: (pl.DataFrame({"n": [1] * 100}) for _ in itertools.count()))
    known = endless >> Lookup("n", name="known")
    MemorySource({"n": [1], "v": ["x"]}) >> known.reference
    known >> VoidDestination()
    known.no_match >> Select(["n"]) >> VoidDestination()
    endless.errors >> VoidDestination()

    preview = Dataflow(known).preview()

    assert (preview["known"].rows(), preview["known.no_match"].height) == ([(1, "x")] * 10, 0)


def test_it_has_no_side_effects_and_waits_for_nothing(tmp_path):
    calls = []
    rows = MemorySource({"n": [1]}, on_completion=lambda: calls.append("source"))
    gate = rows >> WaitTransformation(threading.Event(), name="gate")
    table = DbDestination(conn_id="absent", table="t_{{ ds }}", mode="append", max_errors=1, name="table")
    gate >> [table, CustomDestination(calls.append), CsvDestination(tmp_path / "early.csv", publish="early")]
    table.errors >> CsvDestination(tmp_path / "rejects.csv", publish="always")
    flow = Dataflow(rows)
    DataflowOperator(task_id="load", flow=flow)

    preview = flow.preview()

    assert (preview["gate"].rows(), preview["table.errors"].height) == ([(1,)], 0)
    assert (calls, list(tmp_path.iterdir())) == ([], [])


def test_faults_are_named():
    flow = Dataflow(MemorySource({"n": [1]}) >> Filter(pl.col("typo") > 0, name="kept") >> VoidDestination())
    with pytest.raises(ComponentFailed, match=r"kept.*no column 'typo'"):
        flow.preview()
    with pytest.raises(InvalidFlow, match="whole number"):
        flow.preview(0)
    with pytest.raises(InvalidFlow, match="only a task fills"):
        Dataflow(ParquetSource("{{ ds }}.parquet") >> VoidDestination()).preview()
