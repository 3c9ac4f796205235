"""DAGs for tests/signals/test_schedules.py."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, task

from airflow_dataflow_provider import (
    AssetSignal,
    Dataflow,
    DataflowOperator,
    MemorySource,
    TaskSignal,
    VoidDestination,
    WaitForSignalSensor,
)

RETRIES = {"retries": 1, "retry_delay": 0}
RATES = Asset(name="schedule_rates", uri="file:///schedule/rates")


def waiter(task_id, signal, timeout=None, **options):
    flow = Dataflow(MemorySource([{"n": 1}], wait_for=signal, wait_timeout=timeout, name="rows") >> VoidDestination())
    return DataflowOperator(task_id=task_id, flow=flow, **options)


with DAG("schedule_producer"):
    EmptyOperator(task_id="publish")

with DAG("schedule_by_date", default_args=RETRIES):
    waiter("same_date", TaskSignal("publish", dag_id="schedule_producer"), deferrable=True)
    yesterday = "{{ logical_date - macros.timedelta(days=1) }}"
    WaitForSignalSensor(
        task_id="day_before", wait_for=TaskSignal("publish", dag_id="schedule_producer", logical_date=yesterday)
    )

with DAG("schedule_no_date", default_args=RETRIES):
    waiter("task", TaskSignal("publish", dag_id="schedule_producer"))
    WaitForSignalSensor(task_id="asset", wait_for=AssetSignal(RATES), soft_fail=True)

with DAG("schedule_asset_producer"):

    @task(outlets=[RATES])
    def publish(outlet_events, run_id):
        outlet_events[RATES].extra = {"run": run_id}

    publish()

with DAG("schedule_by_asset"):
    waiter("defers", AssetSignal(RATES, poke_interval=5), deferrable=True)
    waiter("any_time", AssetSignal(Asset.ref(uri=RATES.uri), after="2020-01-01"))
    waiter("unknown", AssetSignal("schedule_typo"))

with DAG("schedule_timeouts", default_args=RETRIES):
    never = TaskSignal("publish", dag_id="schedule_producer", run_id="never")
    waiter("reschedules", never, timeout=1)
    waiter("defers", never, timeout=1, deferrable=True)
