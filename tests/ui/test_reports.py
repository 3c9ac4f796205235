"""What a run's counts, its closing table and its XCom say was rejected and written."""

import polars as pl
import pytest

from airflow_dataflow_provider import (
    ComponentFailed,
    Dataflow,
    DerivedColumn,
    MemoryDestination,
    MemorySource,
    ParquetDestination,
    RowTransformation,
    Validate,
    VoidDestination,
    WaitTransformation,
)
from airflow_dataflow_provider.orchestration.reports import progress_of, summary_of


def invert(row):
    return {"inverse": 1 / row["id"], "name": {1: "one", 2: "two"}[row["id"]]}


def line_of(result, name):
    return next(line for line in str(result).splitlines() if line.startswith(name))


@pytest.mark.parametrize(("batch_rows", "workers"), [(1, 1), (100, 1), (100, 2)])
def test_rejects_are_counted_by_rule_and_by_exception_type(batch_rows, workers):
    rules = {"not negative": pl.col("id") >= 0, "small": pl.col("id").abs() < 5, "whole": pl.col("id") % 1 == 0}
    valid = MemorySource({"id": [-9, -1, 0, 1, 2, 3, 4, 7, 8]}) >> Validate(rules, name="valid")
    inverted = valid >> RowTransformation(invert, workers=workers, name="invert")
    for port in (valid.errors, inverted.errors, inverted):
        port >> VoidDestination()
    result = Dataflow(valid, batch_rows=batch_rows).run()
    assert (result["valid"].rows_rejected, result["valid"].rejected_by) == (4, {"not negative": 2, "small": 3})
    assert result["invert"].rejected_by == {"ZeroDivisionError": 1, "KeyError": 2}


def test_an_expressions_rejects_are_counted_by_exception_type():
    cast = MemorySource({"id": ["1", "x", "y"]}) >> DerivedColumn({"n": pl.col("id").cast(pl.Int64)}, name="cast")
    for port in (cast, cast.errors):
        port >> VoidDestination()
    assert Dataflow(cast).run()["cast"].rejected_by == {"InvalidOperationError": 2}


def test_after_a_failure_only_what_was_left_in_place_is_written(tmp_path):
    source = MemorySource({"id": [0, 1, 2]}, name="source")
    ahead = [
        source >> ParquetDestination(tmp_path / "early.parquet", publish="early", name="early"),
        source >> MemoryDestination(name="memory"),
    ]
    source >> ParquetDestination(tmp_path / "held.parquet", name="held")
    source >> WaitTransformation(ahead) >> RowTransformation(invert) >> VoidDestination()
    run = Dataflow(source).start()
    with pytest.raises(ComponentFailed):
        run.result()
    assert [path.name for path in tmp_path.iterdir()] == ["early.parquet"]
    assert {name: each.rows_written for name, each in run.counts.items() if each.rows_written} == {
        "early": 3,
        "memory": 3,
    }
    assert line_of(run.counts, "early").endswith("  published")
    assert line_of(run.counts, "held").endswith("  not published")
    assert "published" not in line_of(run.counts, "memory")


def test_what_an_earlier_attempt_published_is_not_written_by_this_one(tmp_path):
    source = MemorySource({"id": [0, 1, 2]})
    for name in ("before", "now"):
        source >> ParquetDestination(tmp_path / f"{name}.parquet", name=name)
    result = Dataflow(source).run()
    result["before"].already_published = True
    summary = summary_of(result)
    assert summary["before"].items() >= {"rows_out": 3, "rows_written": 0, "already_published": True}.items()
    assert summary["now"]["rows_written"] == 3
    assert "already_published" not in summary["now"]
    assert line_of(result, "before").endswith("  already published")
    assert "before 3 (already published), now 3 (published)" in progress_of(result)
