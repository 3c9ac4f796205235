"""What Airflow reads about this provider. Every Airflow process calls it, so it imports nothing."""

from typing import Any

_PACKAGE = "airflow_dataflow_provider"


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-dataflow-provider",
        "name": "Dataflow",
        "description": "Streaming ETL dataflows inside Airflow tasks, on Polars. Not Google Cloud Dataflow.",
        "operators": [_modules("operators.dataflow", "operators.signal_inbox")],
        "sensors": [_modules("sensors.wait_for_signal")],
        "task-decorators": [{"name": "dataflow", "class-name": f"{_PACKAGE}.decorators.dataflow.dataflow_task"}],
    }


def _modules(*names: str) -> dict[str, Any]:
    return {"integration-name": "Dataflow", "python-modules": [f"{_PACKAGE}.{name}" for name in names]}
