"""A flow waits, without a worker, until an outside system releases this run.

Trigger the DAG, then send `true` to release it. Any other value is a refusal:

    curl -X POST "$AIRFLOW/api/v2/dags/wait_for_system/dagRuns/$RUN_ID/taskInstances/inbox/xcomEntries" \\
      -H "Authorization: Bearer $TOKEN" -H "Content-Type: application/json" -d '{"key": "bank", "value": true}'
"""

from airflow.sdk import DAG
from airflow.settings import AIRFLOW_HOME

from airflow_dataflow_provider import (
    CsvDestination,
    Dataflow,
    DataflowOperator,
    ExternalSignal,
    MemorySource,
    SignalInbox,
    WaitTransformation,
)

with DAG("wait_for_system", doc_md=__doc__, params={"folder": f"{AIRFLOW_HOME}/examples/wait_for_system"}):
    inbox = SignalInbox(task_id="inbox")

    payments = MemorySource([{"invoice": "A-1", "amount": 120}, {"invoice": "A-2", "amount": 75}])
    (
        payments
        >> WaitTransformation(ExternalSignal(inbox, key="bank"), timeout="2d")
        >> CsvDestination("{{ params.folder }}/payments.csv")
    )

    DataflowOperator(task_id="pay", flow=Dataflow(payments), deferrable=True)
