"""Serves the tab's page, which then reads its run from Airflow's own REST API, as the viewer."""

from __future__ import annotations

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, FastAPI, Request
from fastapi.responses import HTMLResponse

from airflow_dataflow_provider.ui import STORE_KEY, URL_PREFIX
from airflow_dataflow_provider.ui.page import render_page

# Airflow guards no route of a plugin, and FastAPI's own /docs would escape this check.
app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.TASK_INSTANCE))])


@app.get("/dags/{dag_id}/{instance:path}")
def tab(request: Request) -> HTMLResponse:
    """The page takes its task instance from the browser's address: Airflow's, or this one if it is opened alone."""
    root = request.scope["root_path"].removesuffix(URL_PREFIX)
    return HTMLResponse(render_page({"store": {"api": f"{root}/api/v2", "key": STORE_KEY}}))
