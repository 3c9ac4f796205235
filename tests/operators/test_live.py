"""The operator on a real scheduler and API server. The DAGs are in tests/dags/operator_cases.py."""

import json
import os
import signal
import time
from datetime import date

import polars as pl

from tests.support.airflow import side_by_side, until

DATE = "2024-03-01T00:00:00Z"


def start(airflow, dag_id, folder, **options):
    return airflow.trigger(dag_id, {"folder": str(folder)}, **options)


def lines(path):
    return path.read_text().split() if path.exists() else []


@side_by_side
def test_a_file_is_rewritten_once_for_each_success(airflow, folder):
    (folder / "n.csv").write_text("n\n1\n")
    run = start(airflow, "operator_rewrite", folder).succeeds()
    assert lines(folder / "n.csv") == ["n", "2"]
    until(lambda: [path.name for path in folder.iterdir()] == ["n.csv"], "the note to go")
    run.clear("load").succeeds()
    assert lines(folder / "n.csv") == ["n", "4"]


@side_by_side
def test_mapped_tasks_render_one_flow_each_in_their_own_way(airflow, folder):
    run = start(airflow, "operator_templates", folder, logical_date=DATE).succeeds()

    for part in "ab":
        assert pl.read_parquet(folder / f"2024-03-01_{part}.parquet").rows() == [(1, "{{ 1 + 1 }}")]
    summary = run.xcom("load", map_index=1)
    assert (summary["rows"]["rows_out"], summary["out"]["rows_out"]) == (2, 1)
    assert run.tasks()["load[1]"]["rendered_fields"]["flow"]["out"]["path"] == f"{folder}/2024-03-01_b.parquet"
    log = run.log("load", 0)
    assert log.index("Running the flow:") < log.index("Rows so far: rows 2") < log.index("rows out")


@side_by_side
def test_a_run_puts_its_date_and_an_xcom_into_expressions(airflow, folder):
    start(airflow, "operator_run_values", folder, logical_date=DATE).succeeds()

    assert pl.read_parquet(folder / "load.parquet").rows() == [(1, date(2024, 3, 1), {"id": 7, "note": "{{ 1 + 1 }}"})]


@side_by_side
def test_a_secret_in_a_template_is_not_stored_or_logged(airflow, folder):
    airflow.add_connection("operator_secret", "generic", password="tr0ub4dor")
    run = start(airflow, "operator_secret", folder)
    run.wait()

    assert (folder / "tr0ub4dor.parquet").exists()
    assert "tr0ub4dor" not in json.dumps([run.tasks(), run.xcom("load"), run.log("load"), run.log("fail")])
    stdout = (airflow.home / "scheduler.log").read_text()
    assert "***.parquet.missing" in stdout
    assert "tr0ub4dor" not in stdout


@side_by_side
def test_a_stuck_task_stops_when_told_and_publishes_nothing(airflow, folder):
    run = start(airflow, "operator_stops", folder)
    told = {}
    for name in ("terminated", "terminated_building"):
        (pid,) = until(lambda: lines(folder / f"{name}.pid"), f"{name} to get stuck")  # noqa: B023
        os.kill(int(pid), signal.SIGTERM)
        told[name] = time.time()
    until(lambda: lines(folder / "marked_failed.pid"), "marked_failed to get stuck")
    run.mark("marked_failed", "failed")
    until(lambda: len(list(folder.glob("*.ended"))) == 4, "all to end")
    run.wait()

    assert set(run.states().values()) == {"failed"}
    assert "AirflowTaskTimeout" in run.log("timed_out")
    assert "told to stop" in run.log("marked_failed")
    assert {path.suffix for path in folder.iterdir()} == {".pid", ".ended"}
    for name, moment in told.items():
        assert float((folder / f"{name}.ended").read_text()) - moment < 10


@side_by_side
def test_skip_and_fail_exceptions_keep_their_meaning(airflow, folder):
    run = start(airflow, "operator_verdicts", folder)
    run.wait()

    assert {name: (ti["state"], ti["try_number"]) for name, ti in run.tasks().items()} == {
        "skips": ("skipped", 1),
        "fails": ("failed", 1),
    }
    assert not list(folder.iterdir())


@side_by_side
def test_parsing_again_makes_no_new_version(airflow, folder):
    dag_ids = ["operator_templates", "operator_stops", "signals_sensors"]
    for dag_id in dag_ids:
        airflow.await_dag(dag_id)
        before = airflow.api("GET", f"/dags/{dag_id}")
        airflow.request("PUT", f"/api/v2/parseDagFile/{before['file_token']}")
        until(lambda: airflow.api("GET", f"/dags/{dag_id}")["last_parsed_time"] != before["last_parsed_time"], dag_id)  # noqa: B023
        assert airflow.api("GET", f"/dags/{dag_id}/dagVersions")["total_entries"] == 1


@side_by_side
def test_example_one_task_per_file(airflow, folder):
    run = start(airflow, "one_task_per_file", folder).succeeds()

    assert pl.read_parquet(folder / "north.parquet").rows() == [("bolt", 3, "north"), ("nut", 5, "north")]
    assert pl.read_parquet(folder / "south.parquet").rows() == [("washer", 8, "south")]
    assert run.tasks()["convert[1]"]["rendered_map_index"] == "south.csv"
