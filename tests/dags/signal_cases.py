"""DAGs for tests/signals/test_live.py. Tests steer tasks through files in the run's `params.folder`."""

import time
from pathlib import Path

from airflow.providers.standard.sensors.python import PythonSensor
from airflow.sdk import DAG, PokeReturnValue, TaskGroup, get_current_context, task, task_group
from airflow.sdk.exceptions import AirflowSkipException

from airflow_dataflow_provider import (
    ANY,
    Dataflow,
    DataflowOperator,
    ExternalSignal,
    MemorySource,
    SensorSignal,
    SignalInbox,
    TaskSignal,
    VoidDestination,
    WaitForSignalSensor,
    WaitTransformation,
    XComSignal,
)


def file(name):
    return Path(get_current_context()["params"]["folder"], name)


def hold_until(name):
    while not file(name).exists():
        time.sleep(0.05)


def stamp(event):
    """Writes the time to `<task>.<event>`."""
    return lambda: file(f"{get_current_context()['ti'].task_id}.{event}").write_text(str(time.time()))


def waiting_flow(*signals, timeout=None):
    wait = WaitTransformation(*signals, timeout=timeout, name="wait", on_completion=stamp("released"))
    return Dataflow(MemorySource([{"n": 1}], name="rows", on_completion=stamp("read")) >> wait >> VoidDestination())


def waiter(task_id, *signals, timeout=None, **options):
    return DataflowOperator(task_id=task_id, flow=waiting_flow(*signals, timeout=timeout), **options)


with DAG("signals_running"):

    @task
    def pushes(ti):
        hold_until("push")
        ti.xcom_push("count", 0)
        stamp("pushed")()
        hold_until("end")

    pushes()
    waiter("waits", XComSignal("pushes", key="count", expect=0))

with DAG("signals_each_other"):
    # Each emits ahead of its wait, so both can finish. One is built at run time, out of the other's sight.
    waiter("ping", XComSignal("pong", key="read"), emits={"read": "rows"})
    DataflowOperator(task_id="pong", flow=lambda: waiting_flow(XComSignal("ping", key="read")), emits={"read": "rows"})

with DAG("signals_stalemate"):
    DataflowOperator(task_id="left", flow=lambda: waiting_flow(TaskSignal("right")))
    DataflowOperator(task_id="right", flow=lambda: waiting_flow(TaskSignal("left")))

with DAG("signals_lost"):

    @task
    def fails(ti):
        ti.xcom_push("done", True)
        raise RuntimeError

    @task
    def silent():
        hold_until("end")

    @task
    def skips():
        hold_until("end")
        raise AirflowSkipException

    fails() >> waiter("on_fails", XComSignal("fails", key="done"), trigger_rule="all_done")
    silent(), waiter("on_silent", XComSignal("silent", key="done"))
    skips(), waiter("on_skips", TaskSignal("skips")), waiter("defers", TaskSignal("skips"), deferrable=True)

with DAG("signals_retry"):

    @task(retries=1, retry_delay=3)
    def stumbles(ti):
        hold_until("end")
        assert ti.try_number > 1
        return "second try"

    waiter("waits", XComSignal(stumbles()))

with DAG("signals_deferred"):
    WaitForSignalSensor(
        task_id="defers",
        wait_for=TaskSignal("waits"),
        deferrable=True,
        pre_execute=lambda context: context["ti"].xcom_push("started", True),
    )
    task(hold_until)("go") >> waiter("waits", XComSignal("defers", key="started"))

for dag_id, options in {"signals_one_slot": {"pool": "one_slot"}, "signals_in_process": {}}.items():
    with DAG(dag_id, default_args=options):

        @task(priority_weight=1)
        def answers():
            return False

        waiter("waits", XComSignal(answers()), priority_weight=10)
        if not options:
            waiter("defers", TaskSignal("waits"), deferrable=True)

with DAG("signals_far"), TaskGroup("group"):

    @task
    def double(n):
        return 2 * n

    double.expand(n=[1, 2])

with DAG("signals_near"):
    far = {"dag_id": "signals_far", "run_id": "{{ run_id }}"}
    waiter(
        "waits",
        XComSignal("group.double", **far),
        XComSignal("group.double", map_index=1, **far),
        TaskSignal("group", **far),
        deferrable=True,
    )

with DAG("signals_unknown"):
    waiter("task", TaskSignal("nope", dag_id="signals_near", run_id="{{ params.run }}"))
    waiter("dag", TaskSignal("group", dag_id="nope", run_id="any"))

with DAG("signals_mapped_group"):

    @task_group
    def each(n):
        task(lambda n: n + 10, task_id="add")(n) >> waiter("waits", XComSignal("add"))

    each.expand(n=[1, 2])

with DAG("signals_outside", default_args={"on_success_callback": lambda _: None, "retries": 1, "retry_delay": 0}):

    def fail_once(context, _result):
        assert context["ti"].try_number > 1

    waiter("waits", ExternalSignal(SignalInbox(task_id="inbox"), expect=ANY), post_execute=fail_once)

with DAG("signals_refusal", default_args={"retries": 1, "retry_delay": 0}):
    inbox = SignalInbox(task_id="inbox")
    waiter("waits", ExternalSignal(inbox), ExternalSignal(inbox, key="never"), deferrable=True)


def take_message(folder):
    """Like a queue's sensor, it succeeds only once."""
    message = Path(folder, "message")
    answer = PokeReturnValue(message.exists(), "hello")
    message.unlink(missing_ok=True)
    return answer


with DAG("signals_sensors"):
    sent = ExternalSignal(SignalInbox(task_id="inbox"), expect=lambda value: value > 1)
    taken = SensorSignal(PythonSensor, python_callable=take_message, op_args=["{{ params.folder }}"])
    WaitForSignalSensor(task_id="pokes", wait_for=sent)
    WaitForSignalSensor(task_id="reschedules", wait_for=[taken, sent], mode="reschedule", poke_interval=5)
    WaitForSignalSensor(task_id="defers", wait_for=sent, deferrable=True)

with DAG("signals_sensor_in_flow"):
    waiter("waits", SensorSignal(PythonSensor, python_callable=take_message, op_args=["{{ params.folder }}"]))

with DAG("signals_timeouts"):
    never = ExternalSignal(SignalInbox(task_id="inbox"))
    waiter("runs", never, timeout=1, retries=1, retry_delay=0)
    waiter("defers", never, timeout=2, deferrable=True)
    WaitForSignalSensor(task_id="reschedules", wait_for=never, mode="reschedule", timeout="2s", soft_fail=True)
