"""The DAG for tests/operators/test_airflow_internals.py."""

from airflow.sdk import DAG, Asset, task

from airflow_dataflow_provider.orchestration import airflow_internals as internals

with DAG("internals"):

    @task(outlets=[Asset("internals")])
    def pushes():
        return 7

    @task
    def asks(logical_date):
        here = {"dag_id": "internals", "run_id": "run"}
        run = internals.dag_run(**here)
        events = internals.asset_events(Asset.ref(name="internals")).after(logical_date).limit(1)
        return {
            "task_states": [
                internals.task_states("internals", task_ids=["pushes"], logical_dates=[logical_date]),
                internals.task_states("internals", task_group_id="none", run_ids=["run"]),
            ],
            "run_exists": [internals.run_exists("internals", run_ids=[each]) for each in ("run", "none")],
            "dag_exists": [internals.dag_exists(each) for each in ("internals", "none")],
            "read_xcom": [
                internals.read_xcom(**here, task_id="pushes", map_index=-1, key=key) for key in ("return_value", "none")
            ],
            "dag_run": [run.state.value, run.end_date],
            "asset_events": [[each.source_task_id for each in events], internals.asset_events(Asset.ref(name="none"))],
            "is_dag_test": internals.is_dag_test(),
        }

    pushes() >> asks()
