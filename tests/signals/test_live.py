"""Each kind of signal on a real Airflow, with tasks side by side. The DAGs are in tests/dags/signal_cases.py."""

import os
import re
import shutil
import subprocess

import polars as pl
import pytest

from airflow_dataflow_provider import DataflowError, send_signal
from tests.operators.test_live import start
from tests.support.airflow import ROOT, side_by_side, until


def send(run, value=True, *, user="admin", **options):
    where = {"dag_id": run.dag_id, "run_id": run.run_id, "inbox": "inbox"} | options
    send_signal(run.airflow.url, token=run.airflow.token(user), value=value, **where)


def values(run, task_id="waits", map_index=-1):
    """In the order of the signals' names."""
    return [value for _, value in sorted(run.xcom(task_id, map_index=map_index)["wait"]["signals"].items())]


def time_of(path):
    return float(until(lambda: path.exists() and path.read_text(), path.name))


@side_by_side
def test_an_outside_signal_lasts_until_its_inbox_is_cleared_and_is_for_one_run(airflow, folder):
    run = start(airflow, "signals_outside", folder)
    send(run, {"by": "finance"})
    run.succeeds()
    assert (run.tasks()["waits"]["try_number"], values(run)) == (2, [{"by": "finance"}])
    assert values(run.clear("waits").succeeds()) == [{"by": "finance"}]

    (folder / "waits.read").unlink()
    run.clear()
    time_of(folder / "waits.read")
    assert run.states()["waits"] == "running"
    send(run, 0)
    assert values(run.succeeds()) == [0]

    run.clear("inbox")
    assert run.xcom("inbox", "signal") is None


@side_by_side
def test_a_signal_names_mapped_tasks_and_groups_of_another_dag(airflow, folder):
    near = start(airflow, "signals_near", folder)
    unknown = airflow.trigger("signals_unknown", {"folder": str(folder), "run": near.run_id})
    near.wait_for_task("waits", "deferred")
    unknown.wait()
    assert "signals_near has no task 'nope'" in unknown.log("task")
    assert "the DAG 'nope', which Airflow does not have" in unknown.log("dag")
    assert not list(folder.iterdir())

    start(airflow, "signals_far", folder, run_id=near.run_id)
    assert values(near.succeeds()) == [True, [2, 4], 4]


@side_by_side
def test_the_sensor_waits_in_each_mode_and_remembers_what_has_fired(airflow, folder):
    (folder / "message").touch()
    run = start(airflow, "signals_sensors", folder)
    until(lambda: "UP_FOR_RESCHEDULE" in run.log("reschedules"), "a reschedule")
    run.wait_for_task("defers", "deferred")
    run.wait_for_task("pokes", "running")
    send(run, 7)
    run.succeeds()

    sent = {"ExternalSignal(inbox, key=signal)": 7}
    assert run.xcom("pokes") == run.xcom("defers") == sent
    assert run.xcom("reschedules") == sent | {"PythonSensor(python_callable=take_message)": "hello"}


@side_by_side
def test_a_running_task_releases_a_running_flow(airflow, folder):
    run = start(airflow, "signals_running", folder)
    time_of(folder / "waits.read")
    assert not (folder / "waits.released").exists()
    (folder / "push").touch()

    assert time_of(folder / "waits.released") - time_of(folder / "pushes.pushed") < 10
    run.wait_for_task("waits")
    assert values(run) == [0]
    assert run.states() == {"pushes": "running", "waits": "success"}
    (folder / "end").touch()


@side_by_side
def test_two_flows_release_each_other_by_what_they_emit(airflow, folder):
    run = start(airflow, "signals_each_other", folder).succeeds()
    assert values(run, "ping") == values(run, "pong") == [{"rows_in": 0, "rows_out": 1, "rows_rejected": 0}]


@side_by_side
def test_flows_built_at_run_time_that_can_only_wait_for_each_other_are_refused(airflow, folder):
    run = start(airflow, "signals_stalemate", folder)
    run.wait()

    assert set(run.states().values()) == {"failed"}
    refused = [name for name in ("left", "right") if "can only wait for each other" in run.log(name)]
    assert refused
    # The other may have begun to read, if this one had not yet built its flow.
    assert {path.name for path in folder.iterdir()} <= {f"{name}.read" for name in {"left", "right"} - set(refused)}


@side_by_side
def test_a_signaller_that_ends_badly_ends_the_wait(airflow, folder):
    run = start(airflow, "signals_lost", folder)
    time_of(folder / "on_silent.read")
    time_of(folder / "on_skips.read")
    run.wait_for_task("defers", "deferred")
    (folder / "end").touch()
    run.wait()

    ends = {"on_fails": "failed", "on_silent": "failed", "on_skips": "skipped", "defers": "skipped"}
    assert ends.items() <= run.states().items()
    assert run.xcom("fails", "done") is True
    assert "can no longer fire: the state of fails is failed" in run.log("on_fails")
    assert "silent ended without pushing the XCom 'done'" in run.log("on_silent")
    assert not list(folder.glob("*.released"))


@side_by_side
def test_a_wait_outlasts_its_signallers_retry(airflow, folder):
    run = start(airflow, "signals_retry", folder)
    time_of(folder / "waits.read")
    (folder / "end").touch()
    assert values(run.succeeds()) == ["second try"]


@side_by_side
def test_the_xcom_of_a_deferred_task_counts(airflow, folder):
    run = start(airflow, "signals_deferred", folder)
    run.wait_for_task("defers", "deferred")
    (folder / "go").touch()
    assert values(run.succeeds()) == [True]


@side_by_side
def test_a_waiter_gives_up_the_only_slot(airflow, folder):
    airflow.api("POST", "/pools", json={"name": "one_slot", "slots": 1})
    run = start(airflow, "signals_one_slot", folder).succeeds()

    assert "Giving up the slot" in run.log("waits")
    assert values(run) == [False]
    # Airflow fails a task that is back before its worker has reported its exit, which may take a heartbeat of 5 s.
    rows = "FROM task_reschedule JOIN task_instance ti ON ti.id = ti_id WHERE ti.run_id = :run"
    days = airflow.column(
        f"SELECT julianday(reschedule_date) - julianday(task_reschedule.end_date) {rows}", run=run.run_id
    )
    assert min(days) * 86_400 > 8


@side_by_side
def test_a_run_finishes_under_dags_test(airflow, folder):
    dags = ROOT / "tests/dags/signal_cases.py"
    airflow.await_dag("signals_in_process")
    home = airflow.copy_database(folder)
    airflow.cli("dags", "test", "signals_in_process", "-f", str(dags), "-c", f'{{"folder": "{folder}"}}', env=home)

    assert {path.name for path in folder.glob("*.released")} == {"waits.released", "defers.released"}


@side_by_side
def test_in_a_mapped_group_each_waiter_has_its_own_signaller(airflow, folder):
    run = start(airflow, "signals_mapped_group", folder).succeeds()
    assert [values(run, "each.waits", index) for index in (0, 1)] == [[11], [12]]


@side_by_side
def test_a_refusal_ends_the_wait_with_no_retry_and_cannot_be_overwritten(airflow, folder):
    run = start(airflow, "signals_refusal", folder)
    run.wait_for_task("waits", "deferred")
    with pytest.raises(DataflowError, match="HTTP 403"):
        send(run, user="viewer")
    with pytest.raises(DataflowError, match="HTTP 404"):
        send(run, inbox="nope")
    send(run, "Rejected: totals do not match")
    send(run, "Rejected: totals do not match")
    with pytest.raises(DataflowError, match="already holds another value"):
        send(run, True)

    waits = run.wait_for_task("waits")
    assert (waits["state"], waits["try_number"]) == ("failed", 1)
    assert "was refused" in run.log("waits")
    assert not list(folder.iterdir())


@side_by_side
def test_a_sensor_releases_a_running_flow(airflow, folder):
    run = start(airflow, "signals_sensor_in_flow", folder)
    time_of(folder / "waits.read")
    (folder / "message").touch()
    assert values(run.succeeds()) == ["hello"]


@side_by_side
def test_a_timeout_names_the_signal_and_counts_from_the_first_start(airflow, folder):
    run = start(airflow, "signals_timeouts", folder)
    run.wait()

    assert run.states() == {"inbox": "success", "runs": "failed", "defers": "failed", "reschedules": "skipped"}
    for name in ("runs", "defers"):
        assert run.tasks()[name]["try_number"] == 1
        assert re.search(r"AirflowSensorTimeout: .*ExternalSignal\(inbox", run.log(name))


@side_by_side
def test_example_wait_for_xcom(airflow, folder):
    start(airflow, "wait_for_xcom", folder).succeeds()
    assert pl.read_csv(folder / "sales.csv")["net"].to_list() == [12, 10]


@side_by_side
def test_example_wait_for_file(airflow, folder):
    start(airflow, "wait_for_file", folder).succeeds()
    assert pl.read_parquet(folder / "rates.parquet")["currency"].to_list() == ["EUR", "GBP"]


@side_by_side
def test_example_wait_for_system_is_released_by_the_documented_call_and_only_for_its_run(airflow, folder):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    other = start(airflow, "wait_for_system", folder / "other")
    run = start(airflow, "wait_for_system", folder, run_id="manual__2024-03-01T00:00:00+00:00")
    run.wait_for_task("pay", "deferred")
    other.wait_for_task("pay", "deferred")

    (call,) = re.findall(
        r"^curl -f -X POST \"\$AIRFLOW/api.*?[^\\]$", (ROOT / "docs/signals.md").read_text(), re.M | re.S
    )
    shell = {"AIRFLOW": airflow.url, "TOKEN": airflow.token(), "RUN_ID": run.run_id, "NO_PROXY": "127.0.0.1"}
    subprocess.run(call, shell=True, env=shell | {"PATH": os.environ["PATH"]}, check=True, capture_output=True)

    run.succeeds()
    assert pl.read_csv(folder / "payments.csv")["amount"].sum() == 195
    assert other.states()["pay"] == "deferred"
    other.mark("pay", "failed")
