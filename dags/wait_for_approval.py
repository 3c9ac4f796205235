"""A flow waits, without a worker, until a person approves this run in the browser.

Trigger the DAG, open **Required Actions** on the task `approve`, and press Approve. Reject skips `pay`, and so does
leaving it unanswered for two days.
"""

from datetime import timedelta

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG
from airflow.settings import AIRFLOW_HOME

from airflow_dataflow_provider import (
    ApprovalSignal,
    CsvDestination,
    Dataflow,
    DataflowOperator,
    MemorySource,
    WaitTransformation,
)

with DAG("wait_for_approval", doc_md=__doc__, params={"folder": f"{AIRFLOW_HOME}/examples/wait_for_approval"}):
    approve = ApprovalOperator(
        task_id="approve", subject="Pay invoices A-1 and A-2?", defaults="Reject", response_timeout=timedelta(days=2)
    )

    payments = MemorySource([{"invoice": "A-1", "amount": 120}, {"invoice": "A-2", "amount": 75}])
    payments >> WaitTransformation(ApprovalSignal(approve)) >> CsvDestination("{{ params.folder }}/payments.csv")

    DataflowOperator(task_id="pay", flow=Dataflow(payments), deferrable=True)
