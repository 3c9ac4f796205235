"""What a sequence asks of Airflow's configuration and of its record of runs."""

from __future__ import annotations

import os
from datetime import datetime
from typing import Any

from airflow.sdk import conf

from airflow_dataflow_provider.engine import InvalidFlow
from airflow_dataflow_provider.orchestration import airflow_internals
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


def finished_at(dag_id: str, run_id: str) -> datetime | None:
    """When a run ended, as `end_of` gives it. Only a task can ask this."""
    exists = airflow_internals.run_exists(dag_id, run_ids=[run_id])
    return end_of(airflow_internals.dag_run(dag_id, run_id) if exists else None)


def end_of(run: Any) -> datetime | None:
    """None while the run is unfinished, and `LONG_AGO` if it has been deleted."""
    if run is None:
        return LONG_AGO
    return run.end_date if run.state in ("success", "failed") else None
