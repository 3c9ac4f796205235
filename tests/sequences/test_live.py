"""Sequences on a real scheduler. The DAGs are the examples, and those in tests/dags/sequence_cases.py."""

import shutil
from datetime import datetime

import polars as pl

from tests.support.airflow import side_by_side


def start(airflow, dag_id, folder, **conf):
    return airflow.trigger(dag_id, {"folder": str(folder), **conf})


def run_folders(folder):
    return set(folder.glob("staging/hand-offs/*/*/*"))


@side_by_side
def test_the_last_two_stages_of_trans_seq_run_at_the_same_time(airflow, folder):
    tasks = start(airflow, "transformation_sequence", folder).succeeds().tasks()
    one, two, three_a, three_b = (
        [datetime.fromisoformat(tasks[f"TransSeq.Stage{name}"][moment]) for moment in ("start_date", "end_date")]
        for name in ("1", "2", "3a", "3b")
    )
    assert one[1] < two[0] < two[1] < min(three_a[0], three_b[0])
    assert max(three_a[0], three_b[0]) < min(three_a[1], three_b[1])
    assert pl.read_parquet(folder / "tax.parquet")["tax"].to_list() == [3, 2.5]
    assert pl.read_parquet(folder / "shipping.parquet")["shipping"].to_list() == [6, 10]
    assert (airflow.home / "dataflow").stat().st_mode & 0o077 == 0


@side_by_side
def test_the_partitioned_example(airflow, folder):
    start(airflow, "partitioned_sequence", folder).succeeds()
    assert sorted(pl.read_parquet(folder / "totals.parquet").rows()) == [(n, 450 + 10 * n) for n in range(10)]


@side_by_side
def test_partitions_retry_alone_and_a_cleared_stage_reads_the_stored_hand_off(airflow, folder):
    run = start(airflow, "sequence_rejoin", folder).succeeds()
    expected = [(n, 2 * n) for n in (0, 2, 4, 6, 8)]
    assert sorted(pl.read_parquet(folder / "out.parquet").rows()) == expected
    assert run.xcom("s.save", "dropped_items") == {"stage_input": 15}
    assert run.xcom("s.read", "hand_off").keys() == {"address", "editions", "partitions"}

    (folder / "out.parquet").unlink()
    run.clear("s.save").succeeds()
    assert sorted(pl.read_parquet(folder / "out.parquet").rows()) == expected
    tries = {name: ti["try_number"] for name, ti in run.tasks().items()}
    assert tries == {"s.read": 1, "s.even[0]": 1, "s.even[1]": 2, "s.small": 1, "s.save": 2}

    shutil.rmtree(folder / "staging")
    assert run.clear("s.save").wait() == "failed"
    assert "the hand-off of even is missing from staging" in run.log("s.save")


@side_by_side
def test_when_skips_a_stage_and_nothing_else(airflow, folder):
    states = start(airflow, "sequence_skips", folder, closed=False).succeeds().states()
    assert {name for name, state in states.items() if state != "success"} == {"s.none", "s.last"}
    assert pl.read_parquet(folder / "out.parquet").height == 20


@side_by_side
def test_a_skip_from_upstream_skips_the_whole_sequence(airflow, folder):
    states = start(airflow, "sequence_skips", folder, closed=True).succeeds().states()
    assert set(states.values()) == {"skipped"}


@side_by_side
def test_a_pause_holds_no_slot_and_clean_up_spares_unfinished_runs(airflow, folder):
    paused = start(airflow, "sequence_pause", folder, pause=True)
    paused.wait_for_task("s.read")
    first = run_folders(folder)
    quick = start(airflow, "sequence_pause", folder, pause=False).succeeds()
    assert first < run_folders(folder)

    (folder / "out.parquet").unlink()
    (folder / "go").touch()
    tasks = paused.succeeds().tasks()
    assert "UP_FOR_RESCHEDULE" in paused.log("s.pause")
    waited = datetime.fromisoformat(tasks["s.save"]["start_date"]) - datetime.fromisoformat(tasks["s.read"]["end_date"])
    assert waited.total_seconds() >= 8
    assert pl.read_parquet(folder / "out.parquet").height == 20

    quick.clear("s.read").succeeds()
    assert len(run_folders(folder)) == 1
    assert not first & run_folders(folder)


@side_by_side
def test_each_sequence_of_a_mapped_group_has_its_own_items(airflow, folder):
    start(airflow, "sequence_in_mapped_group", folder).succeeds()
    assert [pl.read_parquet(folder / f"{index}.parquet").height for index in (0, 1)] == [2, 3]
