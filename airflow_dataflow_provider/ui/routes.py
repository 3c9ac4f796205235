"""Serves the tab's page, which then reads its run from Airflow's own REST API, as the viewer."""

from __future__ import annotations

from urllib.parse import quote

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, FastAPI, Request
from fastapi.responses import HTMLResponse

from airflow_dataflow_provider.ui import STORE_KEY, URL_PREFIX
from airflow_dataflow_provider.ui.page import render_page

# Airflow guards no route of a plugin, and FastAPI's own /docs would escape this check.
app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.TASK_INSTANCE))])


@app.get("/dags/{dag_id}/runs/{run_id:path}/tasks/{task_id}/{map_index}")
def tab(request: Request, dag_id: str, run_id: str, task_id: str, map_index: str) -> HTMLResponse:
    root = request.scope["root_path"].removesuffix(URL_PREFIX)
    dag, run, task = (quote(part, safe="") for part in (dag_id, run_id, task_id))
    instances = f"{root}/api/v2/dags/{dag}/dagRuns/{run}/taskInstances/{task}"
    mapped = map_index.isdecimal()  # For any other task, Airflow leaves the placeholder in the URL.
    urls = {
        "task": f"{instances}/{map_index}" if mapped else instances,
        "snapshot": f"{instances}/state-store/{STORE_KEY}?map_index={map_index if mapped else -1}",
    }
    return HTMLResponse(render_page({"urls": urls}))
