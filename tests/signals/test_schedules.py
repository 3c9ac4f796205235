"""Waits for another DAG's run and for an asset, on a real Airflow. The DAGs are in tests/dags/schedule_cases.py."""

from datetime import UTC, datetime

from tests.signals.test_approvals import value
from tests.support.airflow import side_by_side, until
from tests.ui.helpers import stored


def endings(run):
    run.wait()
    return {name: (ti["state"], ti["try_number"]) for name, ti in run.tasks().items()}


@side_by_side
def test_another_dags_run_is_found_by_its_logical_date_whatever_its_id(airflow, folder):
    airflow.trigger("schedule_producer", logical_date="2024-03-01T00:00:00Z").succeeds()
    run = airflow.trigger("schedule_by_date", logical_date="2024-03-02T00:00:00Z")
    assert run.wait_for_task("day_before")["state"] == "success"
    assert run.wait_for_task("same_date", "deferred", "success", "failed")["state"] == "deferred"

    airflow.trigger("schedule_producer", logical_date="2024-03-02T01:00:00+01:00")
    assert endings(run) == {"same_date": ("success", 1), "day_before": ("success", 1)}


@side_by_side
def test_a_run_without_a_date_fails_at_once_and_for_good(airflow, folder):
    run = airflow.trigger("schedule_no_date")

    assert endings(run) == {"task": ("failed", 1), "asset": ("failed", 1)}
    assert "no logical date. Trigger it with one, give the signal logical_date= or run_id=" in run.log("task")
    assert "no logical date. Trigger it with one, or give the signal after=" in run.log("asset")
    assert "it has no logical date. Trigger it with one" in stored(run, "task")["error"]


@side_by_side
def test_an_asset_signal_fires_on_the_first_event_in_the_runs_interval(airflow, folder):
    earlier = airflow.trigger("schedule_asset_producer").succeeds()
    run = airflow.trigger("schedule_by_asset", logical_date=datetime.now(UTC).isoformat())
    until(lambda: "Waiting without a worker" in run.log("defers"), "the task to defer")
    later = airflow.trigger("schedule_asset_producer")
    run.wait()

    assert run.states() == {"defers": "success", "any_time": "success", "unknown": "failed"}
    assert value(run, "any_time")["extra"] == {"run": earlier.run_id}
    event = value(run, "defers")
    assert (event["source_dag_id"], event["source_run_id"]) == ("schedule_asset_producer", later.run_id)
    assert "names an asset that Airflow does not have" in run.log("unknown")


@side_by_side
def test_a_timeout_is_not_retried(airflow, folder):
    airflow.await_dag("schedule_producer")
    run = airflow.trigger("schedule_timeouts")

    assert endings(run) == {"reschedules": ("failed", 1), "defers": ("failed", 1)}
    assert all("timed out after 1 s" in run.log(name) for name in ("reschedules", "defers"))
