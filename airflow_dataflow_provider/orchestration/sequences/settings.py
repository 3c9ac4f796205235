"""What a sequence asks of Airflow's configuration and of its record of runs."""

from __future__ import annotations

import os
from datetime import datetime
from typing import Any

from airflow.sdk import conf

from airflow_dataflow_provider.engine import InvalidFlow
from airflow_dataflow_provider.orchestration.sequences.staging import LONG_AGO


def default_staging() -> str:
    home = os.path.expanduser(os.environ.get("AIRFLOW_HOME", "~/airflow"))
    return conf.get("dataflow", "staging", fallback="") or os.path.join(home, "dataflow")


def default_retention() -> str:
    return conf.get("dataflow", "staging_retention", fallback="") or "7d"


def installation() -> str:
    return conf.get("api", "base_url", fallback="") or ""


def check_default_staging(stage: str, executor: str | None) -> None:
    """Refuse a folder on this machine for a stage that may run on another."""
    staging = default_staging()
    # Each is "Name" or "alias:module.Name". The first is the default, and those after a ";" belong to teams.
    configured = (conf.get("core", "executor", fallback="") or "LocalExecutor").split(";")[0].lstrip("=").split(",")
    names = [[name.strip() for name in entry.split(":")] for entry in configured]
    chosen = names[0][-1] if executor is None else next((each[-1] for each in names if executor in each), executor)
    if "://" not in staging and chosen.rpartition(".")[2] != "LocalExecutor":
        raise InvalidFlow(
            f"{stage} runs on {chosen}, whose workers cannot all see the default staging, the local folder {staging}. "
            'Give the sequence an object store, as in staging="s3://bucket/prefix" with staging_conn_id=, or a folder '
            'that every worker mounts, as in staging="file:///mnt/shared". [dataflow] staging sets it for all DAGs.'
        )


def finished_at(ti: Any, run_id: str) -> datetime | None:
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import GetDagRun

    if not ti.get_dr_count(dag_id=ti.dag_id, run_ids=[run_id]):
        return LONG_AGO
    # The task instance can tell a run's state, but not when it ended.
    run: Any = task_runner.SUPERVISOR_COMMS.send(GetDagRun(dag_id=ti.dag_id, run_id=run_id))
    return run.end_date if run.state in ("success", "failed") else None
