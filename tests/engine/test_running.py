import threading
import time

import polars as pl
import pytest

from airflow_dataflow_provider import (
    ERROR_COLUMNS,
    Aggregate,
    ComponentFailed,
    Dataflow,
    DerivedColumn,
    Filter,
    FlowCancelled,
    InvalidFlow,
    Limit,
    Lookup,
    Map,
    MemoryDestination,
    MemorySource,
    Multicast,
    RowTransformation,
    Sort,
    VoidDestination,
)
from airflow_dataflow_provider.engine.runtime import run as run_module
from tests.engine.parts import (
    Call,
    Endless,
    Recorded,
    RejectOdd,
    engine_threads,
    eventually,
    explode,
    numbers,
    open_files,
)


def test_counts_and_error_rows():
    check = numbers(5) >> RejectOdd(name="check")
    rejects = check.errors >> MemoryDestination()
    result = Dataflow(check >> VoidDestination(), batch_rows=2).run()
    assert (result["check"].rows_in, result["check"].rows_out, result["check"].rows_rejected) == (5, 3, 2)
    assert rejects.frame.columns == ["n", *ERROR_COLUMNS]
    assert rejects.frame.rows() == [(n, "check", "n", "it is odd", None, n + 1, None) for n in (1, 3)]


def test_an_error_port_without_rows_keeps_its_columns():
    check = numbers(1) >> RejectOdd()
    rejects = check.errors >> MemoryDestination()
    Dataflow(check >> VoidDestination()).run()
    assert (rejects.frame.height, rejects.frame.columns) == (0, ["n", *ERROR_COLUMNS])


def test_a_reject_with_no_error_port_fails_the_run_and_keeps_values_out_of_the_summary():
    with pytest.raises(ComponentFailed, match=r"reject_odd failed: .*record 2, column 'n'.*it is odd") as caught:
        Dataflow(numbers(5) >> RejectOdd() >> VoidDestination()).run()
    assert "it is odd" not in caught.value.summary


def test_time_goes_to_the_component_that_spends_it():
    slow = Call(lambda batch: time.sleep(0.1), name="slow")
    result = Dataflow(numbers(3) >> slow >> VoidDestination(), batch_rows=1).run()
    assert result["slow"].seconds >= 0.3 > result["void_destination"].seconds


def test_a_slow_reader_holds_its_source_back():
    source, go = Endless(), threading.Event()
    out = [source, numbers(0)] >> Call(lambda batch: go.wait()) >> VoidDestination()
    run = Dataflow(out, memory_limit=200_000).start()
    eventually(lambda: source.batches >= 3)
    time.sleep(0.2)
    assert source.batches <= 6  # Three batches of 8 kB fill the channel.
    go.set()
    eventually(lambda: source.batches > 50)
    run.cancel()
    assert run.wait(10)


def test_a_reader_that_stops_stops_its_source():
    source = Endless()
    out = source >> Multicast() >> Limit(2500) >> MemoryDestination()
    Dataflow(out).run()
    assert out.frame.height == 2500
    assert source.closed


def test_a_split_that_rejoins_spills_rather_than_hangs(tmp_path):
    lookup = Lookup("group")
    rows = numbers(200_000) >> DerivedColumn({"group": pl.col("n") % 2})
    rows >> Aggregate({"rows": pl.len()}, by="group") >> lookup.reference
    out = rows >> lookup >> MemoryDestination()
    result = Dataflow(out, memory_limit="1MB", spill_dir=tmp_path).start().result(60)
    assert out.frame["n"].to_list() == list(range(200_000))
    assert out.frame["rows"].unique().to_list() == [100_000]
    assert result["lookup"].spilled_bytes > 0
    assert not list(tmp_path.iterdir())


def test_the_first_failure_stops_everything_and_leaves_nothing_behind():
    Dataflow(numbers(1) >> VoidDestination()).run()
    threads, files = engine_threads(), open_files()
    endless, lookup = Endless(), Lookup("n")
    endless >> lookup >> VoidDestination()
    (
        endless
        >> Call(lambda batch: endless.batches > 100 and explode(), name="bad")
        >> Filter(pl.col("n") < 0)
        >> lookup.reference
    )
    with pytest.raises(ComponentFailed, match="bad failed: ValueError: boom") as caught:
        Dataflow(endless, memory_limit=100_000).run()
    assert isinstance(caught.value.__cause__, ValueError)
    assert caught.value.component == "bad"
    assert endless.closed
    assert engine_threads() <= threads
    assert open_files() <= files


def test_stuck_code_cannot_hold_up_a_cancel_or_publish_later(monkeypatch):
    monkeypatch.setattr(run_module, "GRACE_AFTER_CANCEL", 0.1)
    threads, release = engine_threads(), threading.Event()
    out = numbers(2) >> Call(lambda batch: batch["n"][0] and release.wait()) >> Recorded()
    run = Dataflow(out, batch_rows=1).start()
    eventually(lambda: "write" in out.steps)
    run.cancel()
    with pytest.raises(FlowCancelled):
        run.result(10)
    release.set()
    eventually(lambda: engine_threads() <= threads)
    assert out.steps == ["open", "write", "abort"]


def test_a_flow_runs_again_but_once_at_a_time():
    release = threading.Event()
    out = numbers(3) >> Call(lambda batch: release.wait()) >> MemoryDestination()
    flow = Dataflow(out)
    run = flow.start()
    with pytest.raises(TimeoutError):
        run.result(0.01)
    with pytest.raises(InvalidFlow, match="one run at a time"):
        Dataflow(out).start()
    release.set()
    run.result()
    assert flow.run()["memory_destination"].rows_in == out.frame.height == 3


def test_a_chain_longer_than_the_recursion_limit():
    end = numbers(3)
    for _ in range(1200):
        end = end >> Multicast()
    assert Dataflow(end >> VoidDestination()).run()["void_destination"].rows_in == 3


def test_a_stream_may_not_change_its_columns():
    class Fickle(Map):
        def transform(self, batch):
            return batch.cast(pl.String) if batch["n"][0] else batch

    with pytest.raises(ComponentFailed, match=r"fickle failed: its columns changed .* 'n' is String, not Int64"):
        Dataflow(numbers(2) >> Fickle() >> VoidDestination(), batch_rows=1).run()


def test_no_rows_to_infer_columns_from_is_no_fault():
    added = numbers(0) >> RowTransformation(lambda row: {**row, "new": 1}) >> Filter(pl.col("new") > 0) >> Sort("new")
    out = [
        added,
        MemorySource([]) >> Filter(pl.col("x") > 0),
        MemorySource([{"n": 1, "new": 1}]),
    ] >> MemoryDestination()
    Dataflow(out).run()
    assert out.rows == [{"n": 1, "new": 1}]


def test_a_column_missing_from_a_known_empty_input_is_a_fault():
    with pytest.raises(ComponentFailed, match="no column 'typo'"):
        Dataflow(numbers(0) >> Filter(pl.col("typo") > 0) >> VoidDestination()).run()


def test_completions_are_called_from_upstream_to_downstream():
    calls = []
    source = numbers(3, on_completion=lambda: calls.append("source"))
    out = MemoryDestination(on_completion=lambda: calls.append(out.frame.height))
    Dataflow(source >> Multicast(on_completion=lambda: calls.append("map")) >> out).run()
    assert calls == ["source", "map", 3]


def test_a_branch_that_changes_its_batch_in_place_changes_no_other():
    rows = pl.DataFrame({"n": [1, 2]})
    source = MemorySource(rows)
    source >> Call(lambda batch: batch.insert_column(0, pl.Series("new", [0, 0]))) >> VoidDestination()
    out = source >> MemoryDestination()
    Dataflow(source).run()
    assert out.frame.columns == rows.columns == ["n"]
