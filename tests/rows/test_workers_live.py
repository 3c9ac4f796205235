"""Worker processes inside a real task. The DAGs are in tests/dags/worker_cases.py."""

import os
import signal

import polars as pl

from tests.rows.helpers import has_ended
from tests.support.airflow import side_by_side, until


@side_by_side
def test_workers_run_a_function_of_the_dag_file(airflow, folder):
    run = airflow.trigger("workers_calls", {"folder": str(folder)})
    run.wait()
    assert run.states() == {"triple": "success", "ask_airflow": "failed", "skip": "skipped", "broken": "failed"}

    rows, errors = pl.read_csv(folder / "triple.csv"), pl.read_csv(folder / "triple_errors.csv")
    assert rows["n"].to_list() == [n * 3 for n in range(1_000) if n != 13]
    assert rows["pid"].n_unique() == 2
    assert errors.select("_error_record", "_error_message").rows() == [(14, "Unlucky: 13")]
    assert "Turning down 13" in run.log("triple")
    assert "cannot read Airflow's Variables or connections" in run.log("ask_airflow")
    assert "MemoryError: It ran out." in run.log("broken")


@side_by_side
def test_no_worker_outlives_a_killed_task(airflow, folder):
    run = airflow.trigger("workers_stuck", {"folder": str(folder)})
    until(lambda: len(os.listdir(folder)) == 2, "both workers")
    tasks, workers = zip(*(map(int, name.split()) for name in os.listdir(folder)), strict=True)
    os.kill(tasks[0], signal.SIGKILL)
    until(lambda: all(map(has_ended, workers)), "the workers to end", timeout=30)
    assert run.wait() == "failed"
