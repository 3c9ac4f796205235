"""Attempts at a load, on a real scheduler."""

import hashlib
import json
import re
import shlex
import time
from datetime import datetime
from pathlib import Path

import polars as pl

from tests.databases.flows import rows_of
from tests.support.airflow import side_by_side, until
from tests.support.databases import Sqlite

DATE = "2024-01-31T00:00:00Z"


def prepare(airflow, folder, *statements, endings=()):
    """A database whose connection has the name of the run to come. `endings` are for the run's tries."""
    db = Sqlite(folder / "live.db", folder.name)
    db.run("CREATE TABLE t (id INT)", *statements)
    airflow.add_connection(db.conn_id, "sqlite", host=str(db.path))
    for number, ending in enumerate(endings, 1):
        (folder / f"try{number}").write_text(ending)
    return db


def start(airflow, dag_id, db, **options):
    return airflow.trigger(dag_id, {"folder": str(db.path.parent)}, run_id=db.conn_id, **options)


def await_closing(db, count=1):
    query = "SELECT 1 FROM airflow_dataflow_loads WHERE kind = 'succeeded'"
    until(lambda: len(db.run(query)) == count, "the load to be closed")


def take_the_way_on(airflow, run, map_index=-1):
    command = re.search("`airflow (dataflow forget .*?)`", run.log("load", map_index))[1]
    assert "Forgot 1 rows to t" in airflow.cli(*shlex.split(command)).stdout


@side_by_side
def test_killed_tries_and_a_clear_load_once_and_a_success_runs_afresh(airflow, folder):
    orders = "CREATE TABLE orders (id INT)", "INSERT INTO orders VALUES (1), (2), (3)"
    db = prepare(airflow, folder, *orders, "CREATE TABLE loaded (id INT CHECK (id < 3), note TEXT)")
    run = start(airflow, "database_load_once", db)
    assert run.wait() == "failed"
    assert rows_of(db, "loaded") == [(2, run.run_id)]

    run.clear("load").succeeds()
    assert rows_of(db, "loaded") == [(2, run.run_id)]
    assert pl.read_parquet(folder / "rejects.parquet")["id"].to_list() == [3]

    await_closing(db)
    run.clear("load").succeeds()
    assert rows_of(db, "loaded") == [(2, run.run_id)] * 2

    await_closing(db, 2)
    clean = "dataflow", "clean", "--conn-id", db.conn_id, "--staging", str(folder), "--older-than", "0s"
    assert "Removed the entries of 1 load " in airflow.cli(*clean).stdout
    assert not rows_of(db, "airflow_dataflow_loads")


@side_by_side
def test_a_row_that_comes_between_two_tries_is_left_for_the_next_run(airflow, folder):
    marks = "CREATE TABLE marks (name INT PRIMARY KEY, id INT)", "INSERT INTO marks VALUES (0, 0)"
    db = prepare(airflow, folder, *marks, "CREATE TABLE orders (id INT)", "INSERT INTO orders VALUES (1)")
    run = start(airflow, "database_watermark", db)
    until(lambda: rows_of(db), "the first commit")
    db.run("INSERT INTO orders VALUES (2)")
    for number, ending in enumerate(["die", "succeed", "succeed"], 1):
        (folder / f"try{number}").write_text(ending)
    run.succeeds()
    assert run.xcom("load")["rows"].items() >= {"already_published": True, "rows_out": 1, "rows_written": 0}.items()
    assert (rows_of(db), rows_of(db, "marks")) == ([(1,)], [(0, 1)])
    await_closing(db)
    run.clear("load").succeeds()
    assert rows_of(db) == [(1,), (2,)]


@side_by_side
def test_a_mapped_task_that_gets_another_file_is_refused(airflow, folder):
    db = prepare(airflow, folder, endings=["fail", "succeed", "succeed"])
    (folder / "a.csv").write_text("id\n1\n")
    run = start(airflow, "database_mapped", db)
    assert run.wait() == "failed"
    (folder / "a.csv").unlink()
    (folder / "b.csv").write_text("id\n2\n")
    assert run.clear().wait() == "failed"
    assert run.tasks()["load[0]"]["try_number"] == 2  # With no retry.
    take_the_way_on(airflow, run, 0)
    run.clear().succeeds()
    assert rows_of(db) == [(1,), (2,)]


@side_by_side
def test_an_append_behind_a_task_that_has_deleted_its_rows_is_refused(airflow, folder):
    db = prepare(airflow, folder, "INSERT INTO t VALUES (0)", endings=["fail", "succeed", "succeed"])
    run = start(airflow, "database_truncated", db)
    assert run.wait() == "failed"
    assert run.clear().wait() == "failed"
    assert "a task upstream has run since" in run.log("load")
    assert (
        "Would remove the entries of 0 loads"
        in airflow.cli(
            "dataflow", "clean", "--conn-id", db.conn_id, "--staging", str(folder), "--older-than", "1h", "--dry-run"
        ).stdout
    )
    take_the_way_on(airflow, run)
    run.clear("load").succeeds()
    assert rows_of(db) == [(0,), (1,)]


@side_by_side
def test_a_load_stays_open_after_a_success_that_airflow_turned_down(airflow, folder):
    db = prepare(airflow, folder)
    run = start(airflow, "database_append", db)
    until(lambda: rows_of(db), "the first try")
    run.mark("load", "failed")
    (folder / "try1").write_text("succeed")
    (folder / "try2").write_text("succeed")
    until(lambda: "Post Execute" in run.log("load"), "the first try to end")
    run.wait()
    time.sleep(1)
    run.clear("load").succeeds()
    assert len(rows_of(db)) == 3


@side_by_side
def test_a_run_that_is_created_again_is_a_new_load(airflow, folder):
    db = prepare(airflow, folder, endings=["fail"])
    run = start(airflow, "database_append", db, logical_date=DATE)
    run.wait()
    airflow.api("DELETE", run.path)
    start(airflow, "database_append", db, logical_date=DATE).wait()
    assert len(rows_of(db)) == 6


@side_by_side
def test_a_load_that_version_1_left_open_is_finished_and_closed(airflow, folder):
    """Its Variable and its record are made as that version made them."""

    def digest(*values):
        return hashlib.sha256(repr(values).encode()).hexdigest()[:16]

    db = prepare(airflow, folder, endings=["fail", "succeed", "succeed"])
    run = start(airflow, "database_append", db)
    run.wait()
    db.run("DROP TABLE airflow_dataflow_loads", *Path(__file__).with_name("version_1.sql").read_text().split(";\n"))
    key = hashlib.sha256(json.dumps(["0123abcd", "rows", "t"]).encode()).hexdigest()
    db.run(
        "DELETE FROM airflow_dataflow_loads WHERE kind <> 'complete'",
        f"UPDATE airflow_dataflow_loads SET load_key = '{key}'",
    )
    run_after = datetime.fromisoformat(airflow.api("GET", run.path)["run_after"]).timestamp()
    variable = f"dataflow_load.{digest(run.dag_id, run.run_id, run_after)}.{digest('load', -1)}.0.0123abcd"
    airflow.api("POST", "/variables", json={"key": variable, "value": ""})
    run.clear("load").succeeds()
    assert run.xcom("load")["rows"]["already_published"]
    until(lambda: airflow.request("GET", f"/api/v2/variables/{variable}").status_code == 404, "its Variable to go")
    run.clear("load").succeeds()
    assert len(rows_of(db)) == 6
