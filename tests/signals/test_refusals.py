"""Waits that could never end well are refused before a row is read."""

import threading
from concurrent.futures import Future
from datetime import time
from types import SimpleNamespace

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.sensors.filesystem import FileSensor
from airflow.providers.standard.sensors.python import PythonSensor
from airflow.providers.standard.sensors.time import TimeSensor
from airflow.providers.standard.sensors.time_delta import WaitSensor
from airflow.sdk import DAG, Asset, AssetAlias, PokeReturnValue, TaskGroup
from airflow.sdk.exceptions import AirflowFailException

from airflow_dataflow_provider import (
    ANY,
    ApprovalSignal,
    AssetSignal,
    Dataflow,
    DataflowError,
    DataflowOperator,
    ExternalSignal,
    InvalidFlow,
    MemorySource,
    Multicast,
    ParquetDestination,
    SensorSignal,
    SignalInbox,
    TaskSignal,
    VoidDestination,
    WaitForSignalSensor,
    WaitTimeout,
    WaitTransformation,
    XComSignal,
    send_signal,
)
from airflow_dataflow_provider.orchestration.environment import TaskEnvironment
from airflow_dataflow_provider.orchestration.signals.probe import PollResult, Probe, Status, poll_interval
from airflow_dataflow_provider.orchestration.signals.wait_graph import signals_of_flow
from airflow_dataflow_provider.orchestration.signals.waiter import Waiter
from airflow_dataflow_provider.orchestration.templating import changed


@pytest.fixture(autouse=True)
def dag():
    with DAG("test") as dag:
        yield dag


def waiter(task_id, *signals, **options):
    flow = Dataflow(MemorySource([], name="before") >> WaitTransformation(*signals) >> VoidDestination(name="after"))
    return DataflowOperator(task_id=task_id, flow=flow, **options)


def context_of(task):
    ti = SimpleNamespace(dag_id="test", run_id="run", task_id=task.task_id, map_index=-1, try_number=2, task=task)
    ti.id, ti.max_tries = "id", 1
    return {"dag": task.dag, "task": task, "ti": ti, "dag_run": SimpleNamespace(start_date=None)}


def check(task):
    signals = signals_of_flow(task.flow.graph(), task.emits)
    Waiter(context_of(task), resumed=False).watch([(signal, None) for signal in signals["return_value"]], signals)


def test_an_unknown_task():
    with pytest.raises(InvalidFlow, match=r"XComSignal\(typo\) names no task of test, which has: load"):
        check(waiter("load", XComSignal("typo")))


@pytest.mark.parametrize("signal", [TaskSignal("later"), XComSignal("later", key="any"), TaskSignal("group")], ids=str)
def test_a_signaller_downstream(signal):
    load = waiter("load", signal)
    with TaskGroup("group", prefix_group_id=False):
        later = EmptyOperator(task_id="later")
    load >> EmptyOperator(task_id="between") >> later

    with pytest.raises(InvalidFlow, match="load waits for later, which is downstream of it"):
        check(load)


def test_a_downstream_task_that_need_not_wait_may_signal():
    later = EmptyOperator(task_id="later", trigger_rule="one_success")
    [load := waiter("load", TaskSignal(later)), EmptyOperator(task_id="other")] >> later
    check(load)


def test_a_circle_through_a_sensor_and_a_dependency():
    load = waiter("load", TaskSignal("report"))
    WaitForSignalSensor(task_id="sensor", wait_for=XComSignal("load")) >> EmptyOperator(task_id="report")

    with pytest.raises(InvalidFlow, match="load waits for report waits for sensor waits for load"):
        check(load)


def test_a_task_that_waits_for_itself():
    with pytest.raises(InvalidFlow, match="load waits for load"):
        check(waiter("load", TaskSignal("load")))


def test_two_tasks_may_wait_for_each_other_only_if_one_emits_first():
    ping = waiter("ping", XComSignal("pong", key="done"), emits={"done": "after"})
    pong = waiter("pong", XComSignal("ping", key="done"), emits={"done": "after"})
    with pytest.raises(InvalidFlow, match="ping waits for pong waits for ping"):
        check(ping)

    pong.emits = {"done": "before"}
    check(ping)


def test_a_name_is_also_found_from_within_the_group():
    with TaskGroup("outer"):
        EmptyOperator(task_id="close")
        with TaskGroup("inner"):
            load = waiter("load", signal := TaskSignal("close"))

    assert signal.poller(context_of(load)).task_id == "outer.close"


def test_an_outside_signal_needs_an_inbox():
    with pytest.raises(InvalidFlow, match="needs a SignalInbox"):
        check(waiter("load", ExternalSignal(EmptyOperator(task_id="plain"))))


def test_an_inbox_takes_nothing_that_would_make_it_run():
    with pytest.raises(InvalidFlow, match="takes no outlets="):
        SignalInbox(task_id="inbox", outlets=[Asset("x")])


def test_an_inbox_does_not_run_for_a_callback_that_a_policy_adds(dag):
    from airflow.models import TaskInstance
    from airflow.serialization.serialized_objects import DagSerialization

    for each in (SignalInbox(task_id="inbox"), EmptyOperator(task_id="plain")):
        each.on_success_callback = each.on_execute_callback = [print]
    stored = DagSerialization.from_dict(DagSerialization.to_dict(dag))
    assert [each.task_id for each in stored.tasks if TaskInstance.is_task_schedulable(each)] == ["plain"]


def test_a_run_is_named_in_one_way():
    with pytest.raises(InvalidFlow, match="both run_id= and logical_date="):
        XComSignal("close", dag_id="other", run_id="run", logical_date="{{ ds }}")


def test_sensors_that_cannot_serve():
    with pytest.raises(InvalidFlow, match="takes a sensor's class"):
        SensorSignal(FileSensor(task_id="file", filepath="x"))
    with pytest.raises(InvalidFlow, match="WaitSensor has no poke"):
        SensorSignal(WaitSensor, time_to_wait=1)
    with pytest.raises(InvalidFlow, match="timeout= would do nothing"):
        SensorSignal(FileSensor, filepath="x", timeout=5)
    with pytest.raises(InvalidFlow, match=r"wrong arguments.*filepath"):
        check(waiter("load", SensorSignal(FileSensor)))


def test_a_sensor_that_needs_a_dag_is_poked_without_joining_it(dag):
    load = waiter("load", signal := SensorSignal(TimeSensor, target_time=time(0)))

    assert signal.poller(context_of(load)).poll().value is True
    assert dag.task_ids == ["load"]


def test_two_waits_share_a_sensor_that_succeeds_only_once(mocker):
    mocker.patch("airflow_dataflow_provider.orchestration.airflow_internals.is_dag_test", return_value=False)
    messages = ["hello"]

    def take(queue):
        message = messages.pop() if messages else None
        threading.Event().wait(0.1 if message else 0.3)
        return PokeReturnValue(bool(message), message)

    taken = SensorSignal(PythonSensor, python_callable=take, op_args=["{{ ds }}"])
    sources = [MemorySource([{"n": 1}], wait_for=taken, wait_timeout=5) for _ in range(2)]
    load = DataflowOperator(task_id="load", flow=Dataflow(sources >> VoidDestination())).prepare_for_execution()
    context = context_of(load) | {"ds": "2024-03-01"}
    load.render_template_fields(context)
    summary = load.execute(context)
    assert [list(each["signals"].values()) for each in summary.values() if "signals" in each] == [["hello"]] * 2


def test_sensors_with_one_name_keep_their_own_values():
    def echo(value):
        return PokeReturnValue(True, value)

    signals = [SensorSignal(PythonSensor, python_callable=echo, op_args=[n]) for n in (1, 2)]
    sensor = WaitForSignalSensor(task_id="both", wait_for=signals)
    values = sensor.execute(context_of(sensor))
    assert list(values.values()) == [1, 2]
    load = waiter("load", *signals).prepare_for_execution()
    assert load.execute(context_of(load))["wait_transformation"]["signals"] == values


def test_a_sensors_name_holds_no_credentials():
    signal = SensorSignal(FileSensor, filepath="https://me:hunter2@files.example/in?sig=abc123", password="letmein")
    assert str(signal) == "FileSensor(filepath=https://***@files.example/in?***, password=***)"


def test_soft_fail_does_not_hide_an_unknown_task(mocker):
    mocker.patch.object(Probe, "poll", return_value=PollResult(Status.UNKNOWN, reason="no such task"))
    mocker.patch("airflow_dataflow_provider.orchestration.airflow_internals.dag_exists")
    sensor = WaitForSignalSensor(task_id="s", wait_for=TaskSignal("typo", dag_id="far", run_id="r"), soft_fail=True)
    with pytest.raises(InvalidFlow, match="can never fire"):
        sensor.execute(context_of(sensor))


def test_the_sensor_takes_only_airflows_signals():
    with pytest.raises(InvalidFlow, match="emits="):
        WaitForSignalSensor(task_id="sensor", wait_for=[MemorySource([])])


def test_a_signal_outside_a_task():
    with pytest.raises(InvalidFlow, match="only be seen from an Airflow task"):
        Dataflow(MemorySource([], wait_for=TaskSignal("close")) >> VoidDestination()).run()


def test_a_component_of_another_flow_in_a_task():
    with pytest.raises(InvalidFlow, match="elsewhere, which is not in this flow"):
        waiter("load", MemorySource([], name="elsewhere"))


def test_in_a_task_any_wait_ends_at_the_sensor_timeout(monkeypatch):
    monkeypatch.setenv("AIRFLOW__SENSORS__DEFAULT_TIMEOUT", "0.1")
    load = waiter("load", Future())
    environment = TaskEnvironment(context_of(load))
    environment.waiter = Waiter(environment.context, resumed=False)
    with pytest.raises(WaitTimeout):
        environment.start(load.flow, {}).result(30)
    environment.close(5)


def test_what_cannot_be_emitted():
    out = MemorySource([]) >> ParquetDestination("out.parquet")
    with pytest.raises(InvalidFlow, match='publish="early"'):
        DataflowOperator(task_id="held", flow=Dataflow(out), emits={"done": out})
    with pytest.raises(InvalidFlow, match="not in the flow"):
        waiter("unknown", emits={"done": out})
    with pytest.raises(InvalidFlow, match="another key"):
        waiter("reserved", emits={"return_value": "after"})


def test_deferring_is_refused_where_something_is_not_behind_the_wait():
    signal = TaskSignal("close")
    waiter("fine", signal, emits={"done": "after"}, deferrable=True)
    with pytest.raises(InvalidFlow, match=r"before is not behind the wait for TaskSignal\(close\)"):
        waiter("emits", signal, emits={"done": "before"}, deferrable=True)

    def with_branch(branch):
        source = MemorySource([])
        source >> branch(source >> WaitTransformation(signal) >> VoidDestination()) >> VoidDestination(name="eager")
        return Dataflow(source)

    DataflowOperator(task_id="behind_a_component", flow=with_branch(WaitTransformation), deferrable=True)
    with pytest.raises(InvalidFlow, match="eager is not behind"):
        DataflowOperator(task_id="branch", flow=with_branch(lambda _: Multicast()), deferrable=True)


@pytest.mark.parametrize(
    ("expect", "allowed", "refused"),
    [(0, 0.0, False), (True, True, 1), (False, False, True), ("go", "go", "stop"), (lambda n: n > 1, 2, 1)],
)
def test_expect(expect, allowed, refused):
    for signal, error in [
        (XComSignal("close", expect=expect), DataflowError),
        (ExternalSignal("inbox", expect=expect), AirflowFailException),
    ]:
        signal.check(allowed)
        with pytest.raises(error, match="expect="):
            signal.check(refused)


@pytest.mark.parametrize(
    "value", [False, "Rejected: totals do not match", "pending", "nein", "", 0, 1, "true", [True], {"approved": None}]
)
def test_only_true_releases_from_outside_unless_any_value_is_expected(value):
    for signal in (ExternalSignal("inbox"), ExternalSignal("inbox", expect=None)):
        signal.check(True)
        with pytest.raises(AirflowFailException, match="was refused: only true releases it"):
            signal.check(value)
    ExternalSignal("inbox", expect=ANY).check(value)


@pytest.mark.parametrize("kind", [XComSignal, ExternalSignal])
def test_xcoms_are_no_signals_where_a_clear_leaves_them(kind, mocker):
    mocker.patch("airflow.__version__", "3.3.2")
    TaskSignal("close")
    with pytest.raises(InvalidFlow, match=r"needs Airflow 3\.4"):
        kind("close")


def test_none_is_not_sent():
    with pytest.raises(DataflowError, match="None is not a signal"):
        send_signal("http://127.0.0.1", token="t", dag_id="d", run_id="r", inbox="i", value=None)


def test_looks_are_under_a_second_apart_at_first_and_then_back_off():
    assert poll_interval(0) <= poll_interval(60) < 1 < poll_interval(600) < poll_interval(86_400) <= 30


def test_an_approval_needs_an_approval_operator():
    with TaskGroup("group"):
        EmptyOperator(task_id="plain")
    for name in ("group", "group.plain"):
        with pytest.raises(InvalidFlow, match=f"needs an ApprovalOperator, and {name} is not one"):
            check(waiter(f"on_{name}", ApprovalSignal(name)))


def test_a_circle_is_found_where_the_signal_names_its_own_dag():
    with pytest.raises(InvalidFlow, match="load waits for load"):
        check(waiter("load", TaskSignal("load", dag_id="test")))


@pytest.mark.parametrize("text", ["yesterday", "03/01/2024", "P1D", 5])
def test_a_date_that_is_not_one(text):
    load = waiter("load", signal := TaskSignal("load", logical_date=text))
    with pytest.raises(AirflowFailException, match="is not a time"):
        signal.poller(context_of(load) | {"dag_run": SimpleNamespace(logical_date=None)})


@pytest.mark.parametrize("argument", ["run_id", "logical_date"])
def test_a_run_that_renders_as_none_is_not_taken_for_the_default(argument):
    load = waiter("load", signal := TaskSignal("publish", dag_id="far", **{argument: "{{ none }}"}))
    with pytest.raises(InvalidFlow, match=f"The {argument} of .* was rendered empty"):
        changed(signal, lambda value, _: None if value == "{{ none }}" else value).poller(context_of(load))


def test_an_asset_signal_needs_an_asset():
    with pytest.raises(InvalidFlow, match="needs an Asset"):
        AssetSignal(AssetAlias("alias"))


@pytest.mark.parametrize(
    ("signal", "sentence"),
    [
        (lambda: ApprovalSignal("ok", map_index=1), "Press Approve under Required Actions on the task ok[1]."),
        (lambda: TaskSignal("a", dag_id="far"), "Let a (DAG far, run for the same logical date) succeed."),
        (lambda: XComSignal("a", key="n", run_id="r"), "Let the task a (run r) push the XCom 'n'."),
        (lambda: ExternalSignal("inbox", key="k"), "Post true as the XCom 'k' of the task inbox in this run."),
        (lambda: SensorSignal(FileSensor, filepath="x"), "Meet the condition that FileSensor(filepath=x) checks."),
        (
            lambda: AssetSignal("rates", after="2024-03-01"),
            "Update the asset rates, by a task or with Create Asset Event, at or after 2024-03-01.",
        ),
    ],
)
def test_each_signal_says_how_to_release_it(signal, sentence):
    assert signal().how_to_release() == sentence
