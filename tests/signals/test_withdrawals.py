"""A yes that is taken back before a wait's other signals come releases nothing."""

from datetime import UTC, datetime

import pytest

from airflow_dataflow_provider import ApprovalSignal, TaskSignal
from airflow_dataflow_provider.orchestration import airflow_internals
from airflow_dataflow_provider.orchestration.signals.probe import Probe, Status
from tests.operators.test_live import start
from tests.signals.test_approvals import answer, waiters
from tests.signals.test_live import send
from tests.support.airflow import side_by_side, until


def await_log(run, text, *task_ids):
    until(lambda: all(text in run.log(task_id) for task_id in task_ids), text)


@pytest.mark.parametrize(("option", "state"), [("Reject", "skipped"), ("Approve", "success")])
@side_by_side
def test_a_cleared_approval_counts_by_its_new_answer(airflow, folder, option, state):
    run = start(airflow, "approval_withdrawn", folder)
    answer(run, "approve", "Approve")
    await_log(run, "ApprovalSignal(approve) has fired", "on_deferred", "on_worker", "on_sensor")
    await_log(run, "Running the flow", "on_worker")
    run.wait_for_task("on_deferred", "deferred")

    cleared_at = datetime.now(UTC)
    run.clear("approve")
    send(run)
    await_log(run, "key=signal) has fired", "on_deferred", "on_worker", "on_sensor")
    answer(run, "approve", option)

    assert set(waiters(run.succeeds()).values()) == {state}
    assert len(list(folder.iterdir())) == (2 if option == "Approve" else 0)
    if option == "Approve":
        for task_id in ("on_deferred", "on_worker"):
            approval = run.xcom(task_id)["rows"]["signals"]["ApprovalSignal(approve)"]
            assert datetime.fromisoformat(approval["approved_at"]) > cleared_at


@side_by_side
def test_a_cleared_inbox_has_to_be_posted_to_again(airflow, folder):
    run = start(airflow, "approval_withdrawn", folder)
    send(run)
    await_log(run, "key=signal) has fired", "on_deferred", "on_worker", "on_sensor")

    run.clear("inbox")
    answer(run, "approve", "Approve")
    await_log(run, "ApprovalSignal(approve) has fired", "on_deferred", "on_worker", "on_sensor")
    send(run, False)
    run.wait()

    assert set(waiters(run).values()) == {"failed"}
    assert not list(folder.iterdir())


def test_an_instance_that_ran_again_between_two_polls_counts_by_its_new_value(monkeypatch):
    states, values = {"check_0": "success", "check_1": "running"}, {0: True}
    monkeypatch.setattr(airflow_internals, "task_states", lambda *_, **__: {"run": states})
    monkeypatch.setattr(airflow_internals, "read_xcom", lambda dag, run, task, index, key: values.get(index))
    probe = Probe("dag", "run", "check", "return_value")
    assert probe.poll().status is Status.PENDING

    values.update({0: False, 1: True})
    assert probe.poll().value == [False, True]


@pytest.mark.parametrize("kind", [TaskSignal, ApprovalSignal])
def test_an_approval_that_is_cleared_in_the_middle_of_a_poll_is_still_awaited(monkeypatch, kind):
    states = {"approve": "success"}
    monkeypatch.setattr(airflow_internals, "task_states", lambda *_, **__: {"run": states})
    monkeypatch.setattr(airflow_internals, "read_xcom", lambda *_: states.update(approve=None))

    assert kind.probe_class("dag", "run", "approve").poll().status is Status.UNSTARTED
