"""DAGs for tests/signals/test_approvals.py. Each waiter would write `<task id>.csv` in the run's `params.folder`."""

from datetime import timedelta

import airflow
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, TaskGroup

from airflow_dataflow_provider import (
    ApprovalSignal,
    CsvDestination,
    Dataflow,
    DataflowOperator,
    ExternalSignal,
    MemorySource,
    SignalInbox,
    TaskSignal,
    WaitForSignalSensor,
    XComSignal,
)


def waiter(task_id, signal, deferrable=True, **options):
    source = MemorySource([{"n": 1}], wait_for=signal, name="rows")
    flow = Dataflow(source >> CsvDestination("{{ params.folder }}/{{ ti.task_id }}.csv"))
    return DataflowOperator(task_id=task_id, flow=flow, deferrable=deferrable, **options)


with DAG("approval_gates"):
    with TaskGroup("group"):
        EmptyOperator(task_id="other")
        each = ApprovalOperator.partial(task_id="each").expand(subject=["First?", "Second?"])
    # When rejected, one with a downstream task pushes no answer.
    (chained := ApprovalOperator(task_id="chained", subject="Go?")) >> EmptyOperator(task_id="downstream")

    waiter("on_each", ApprovalSignal(each))
    waiter("on_group", TaskSignal("group"))
    waiter("on_chained", TaskSignal(chained))
    if not airflow.__version__.startswith("3.3."):  # It has no XComSignal, but runs the other DAGs here.
        waiter("on_xcom", XComSignal(each, map_index=1))
        waiter("on_chained_xcom", XComSignal(chained))

with DAG("approval_from_afar"):
    far = {"dag_id": "approval_gates", "run_id": "{{ run_id }}"}
    waiter("on_group", TaskSignal("group", **far))
    waiter("on_chained", TaskSignal("chained", **far))
    waiter("on_first", ApprovalSignal("group.each", map_index=0, **far))

with DAG("approval_unanswered"):
    for default in ("Approve", "Reject"):
        gate = ApprovalOperator(task_id=default, subject="Go?", defaults=default, response_timeout=timedelta(seconds=1))
        waiter(f"on_{default}", ApprovalSignal(gate))
    waiter("on_task", TaskSignal("Reject"), deferrable=False)

with DAG("approval_marked"):
    waiter("waits", ApprovalSignal(ApprovalOperator(task_id="approve", subject="Go?")))

if not airflow.__version__.startswith("3.3."):
    with DAG("approval_withdrawn"):
        approval = ApprovalSignal(ApprovalOperator(task_id="approve", subject="Go?"))
        both = [approval, ExternalSignal(SignalInbox(task_id="inbox"))]
        waiter("on_deferred", both)
        waiter("on_worker", both, deferrable=False)
        WaitForSignalSensor(task_id="on_sensor", wait_for=both)
