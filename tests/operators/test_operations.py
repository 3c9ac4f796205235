"""Metrics, on_rejects_callback and `airflow dataflow clean`. The DAGs are in tests/dags/operations_cases.py."""

import argparse
import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from airflow_dataflow_provider import DataflowOperator, InvalidFlow
from airflow_dataflow_provider.cli.definition import get_cli_commands
from airflow_dataflow_provider.orchestration.sequences.staging import Staging
from tests.operators.test_live import start
from tests.sequences.test_clean_up import write
from tests.support.airflow import side_by_side, until

LAST_YEAR = datetime.now(UTC) - timedelta(days=365)


@side_by_side
def test_counts_reach_statsd_and_rejects_reach_the_callback(airflow, folder):
    run = start(airflow, "operations_counts", folder)
    run.wait()
    until(lambda: (folder / "fails.2.json").exists() and (folder / "passes.1.json").exists(), "the callbacks")

    def sent(metric, task_id, component):
        name = f"airflow.dataflow.{metric},dag_id={run.dag_id},task_id={task_id},component={component}:"
        return [line.removeprefix(name) for line in airflow.metrics if line.startswith(name)]

    assert run.states() == {"clean": "success", "passes": "success", "fails": "failed"}
    assert sent("rows_read", "passes", "rows") == ["5|c"]
    assert sent("rows_written", "passes", "out") == ["3|c"]
    assert sent("rows_rejected", "passes", "is_valid") == ["2|c"]
    assert sent("rows_written", "fails", "out") == ["0|c", "0|c"]
    assert [float(each.removesuffix("|ms")) > 0 for each in sent("duration", "passes", "out")] == [True]
    called = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
    assert called == dict.fromkeys(["passes.1", "fails.1", "fails.2"], {"is valid": 2})  # noqa: RUF024


def test_a_rejects_callback_is_a_function():
    with pytest.raises(InvalidFlow, match="on_rejects_callback takes a function"):
        DataflowOperator(task_id="load", flow=lambda: None, on_rejects_callback="alert")


def backdate(folder):
    """Make a run's folder look as if it was written last year, by version 0.1.0, whose marker named no DAG."""
    run_id = json.loads((folder / "run.json").read_text())["run_id"]
    (folder / "run.json").write_text(json.dumps({"run_id": run_id, "written": LAST_YEAR.isoformat()}))
    return folder.rename(folder.with_name(f"{LAST_YEAR:%Y%m%dT%H%M%S}-{folder.name.partition('-')[2]}"))


@side_by_side
def test_clean_removes_only_the_hand_offs_of_runs_that_ended_long_ago(airflow, folder):
    # With no slot for its last stage, the run stays unfinished.
    airflow.api("POST", "/pools", json={"name": "operations_clean", "slots": 0})
    run = start(airflow, "operations_clean", folder)
    run.wait_for_task("own.read", "success")
    run.wait_for_task("templated.save", "success")
    root = airflow.home / "own_staging"
    (unfinished,) = map(backdate, list(root.glob("hand-offs/*/*/*")))
    airflow.await_dag("schedule_producer")
    recent = airflow.trigger("schedule_producer").succeeds()

    staging = Staging(root, None, airflow.url, "schedule_producer", "s", "", LAST_YEAR)
    deleted = backdate(root / write(staging, "deleted"))
    kept = [
        unfinished,
        backdate(root / write(staging, recent.run_id)),
        root / write(staging, "just written"),
        backdate(root / write(staging, "deleted", installation="https://other.example")),
        shutil.copytree(deleted, deleted.with_name("a copy")),
    ]

    listed = airflow.cli("dataflow", "clean", "--older-than", "30d", "--dry-run")
    assert f"Would remove the hand-offs of schedule_producer, run deleted: {deleted}" in listed.stdout
    assert "The staging of operations_clean is a template" in listed.stderr
    assert deleted.exists()

    assert "Removed 1 folder of hand-offs." in airflow.cli("dataflow", "clean", "--older-than", "30d").stdout
    assert not deleted.exists()
    assert all(list(each.glob("*/manifest.json")) for each in kept)
    run.mark("own.save", "failed")


@pytest.mark.xdist_group("airflow")
def test_clean_reaches_a_store_through_a_stored_connection_and_goes_on_after_a_failure(airflow, s3):
    run = airflow.trigger("schedule_producer").succeeds()
    bucket = s3.new_bucket()
    airflow.add_connection("clean_s3", **stored(s3))
    staging = Staging(f"s3://{bucket}/in", s3.conn_id, airflow.url, run.dag_id, "étape", "", LAST_YEAR)
    write(staging, run.run_id)
    s3.client.put_object(Bucket=bucket, Key="in/hand-offs/notes.txt", Body=b"")

    stagings = [f"--staging=s3://{conn_id}@{bucket}/in" for conn_id in ("misspelt", "clean_s3")]
    done = airflow.cli("dataflow", "clean", "--older-than", "0s", *stagings, check=False, env=s3.env)
    assert done.returncode == 1
    assert done.stderr.count("Could not clean") == 1
    assert "misspelt" in done.stderr
    assert s3.keys(bucket) == ["in/hand-offs/notes.txt"]


def stored(s3):
    connection = json.loads(s3.env[f"AIRFLOW_CONN_{s3.conn_id.upper()}"])
    return connection | {"extra": json.dumps(connection["extra"])}


@pytest.mark.parametrize("age", ["30", "a month", "-1d", "99999999w"])
def test_an_age_needs_a_number_and_a_unit(age, capsys):
    parser = argparse.ArgumentParser()
    clean = next(command for command in get_cli_commands()[0].subcommands if command.name == "clean")
    for argument in clean.args:
        argument.add_to_parser(parser)
    with pytest.raises(SystemExit):
        parser.parse_args([f"--older-than={age}"])
    assert "is not an age. Give a number and a unit" in capsys.readouterr().err
