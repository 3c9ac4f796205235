"""Keeps a task's run where the Dataflow tab reads it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow_dataflow_provider.ui import STORE_KEY
from airflow_dataflow_provider.ui.masking import masked
from airflow_dataflow_provider.ui.snapshot import Snapshot, describe_run

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dataflow_provider.engine import Run


class Recorder:
    """Writes snapshots of a run to the task instance's state store."""

    def __init__(self, run: Run, context: Context) -> None:
        self._run = run
        self._context = context
        self._stored: Snapshot | None = None
        self._warned = False

    def record(self) -> None:
        """Store the run as it is now, if it has changed. A fault here costs the picture, never the task."""
        try:
            # The store outlives a try, so the page has to know which one it is shown.
            snapshot = _masked(describe_run(self._run)) | {"try": self._context["ti"].try_number}
            if snapshot != self._stored:
                self._context["task_state_store"].set(STORE_KEY, snapshot)
                self._stored = snapshot
        except Exception as error:
            if not self._warned:
                self._run.environment.log.warning("The Dataflow tab could not be updated: %r", error)
            self._warned = True


def _masked(snapshot: Snapshot) -> Snapshot:
    """Hide secrets in the text that users wrote. The rest is left alone: a password may be "done"."""
    for component in snapshot["components"]:
        component["name"] = masked(component["name"])
        if "lacks" in component:
            component["lacks"] = [masked(name) for name in component["lacks"]]
    for link in snapshot["links"]:
        link["output"] = masked(link["output"])
    if "error" in snapshot:
        snapshot["error"] = masked(snapshot["error"])
    return snapshot
