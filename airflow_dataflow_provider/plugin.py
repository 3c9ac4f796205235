"""The Dataflow tab. Every Airflow process loads this, so it imports no web framework."""

from __future__ import annotations

from typing import Any

from airflow.sdk.plugins_manager import AirflowPlugin

from airflow_dataflow_provider.ui import URL_PREFIX


class _LazyApp:
    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from airflow_dataflow_provider.ui.routes import app

        await app(scope, receive, send)


class DataflowPlugin(AirflowPlugin):
    name = "dataflow"
    fastapi_apps = [{"name": "Dataflow", "app": _LazyApp(), "url_prefix": URL_PREFIX}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Dataflow",
            "destination": "task_instance",
            "url_route": "dataflow",
            # Relative, to follow an Airflow that is served under a path.
            # It names no run or task, since each change of a frame's address costs one more press of Back.
            "href": f".{URL_PREFIX}/dags/{{DAG_ID}}/",
            "applies_to": {"task.template_fields": ["flow"]},
        }
    ]
