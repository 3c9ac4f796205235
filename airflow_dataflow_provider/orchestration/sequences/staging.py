"""Where hand-offs are kept, and for how long."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow_dataflow_provider.connectors.files.storage import Location, locate
from airflow_dataflow_provider.engine import RunContext
from airflow_dataflow_provider.orchestration.sequences import folders

_MARKER = "run.json"
_STAMP = "%Y%m%dT%H%M%S"
_RUN_FOLDER = re.compile(r"(\d{8}T\d{6})-[0-9a-f]{20}")

FinishedAt = Callable[[str], datetime | None]
"""When the run with this id finished. None while it has not; `LONG_AGO` if Airflow has no such run."""
LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Staging:
    """One run's place under `staging`. An address is a folder's path from there."""

    path: Any
    conn_id: str | None
    installation: str
    """Tells this Airflow's runs from those of another that uses the same store."""
    dag_id: str
    sequence: str
    run_id: str
    run_after: datetime

    def root(self, context: RunContext) -> Location:
        return locate(self.path, self.conn_id, context)

    def new_address(self, task: str) -> str:
        """A folder that no other attempt has, not even one with the same try number that should be dead."""
        run = self._run_folder(self.run_id, self.run_after.astimezone(UTC).strftime(_STAMP))
        return f"{self._runs}/{run}/{_safe(task)}-{os.urandom(8).hex()}"

    def mark(self, address: str, root: Location) -> None:
        """Say whose the run's folder is, before anything else is put there."""
        marker = {"run_id": self.run_id, "written": datetime.now(UTC).isoformat()}
        folders.write_json(root / os.path.dirname(address) / _MARKER, marker)

    def remove_expired(self, retention: timedelta, finished_at: FinishedAt, context: RunContext) -> None:
        """Remove this sequence's hand-offs in the runs that finished over `retention` ago."""
        limit = datetime.now(UTC) - retention
        for folder in folders.children(self.root(context) / self._runs):
            try:
                if self._has_expired(folder, limit, finished_at, context):
                    # The marker goes last, so that the next run can finish what an interrupted one began.
                    for child in sorted(folders.children(folder), key=lambda child: child.name == _MARKER):
                        context.check()
                        folders.remove(child)
                    folders.remove(folder)
                    context.log.info("Removed the expired hand-offs in %s", folder)
            except Exception as error:  # Housekeeping is no reason to fail a load.
                context.log.warning("Could not clean up %s: %s", folder, error)

    def _has_expired(self, folder: Location, limit: datetime, finished_at: FinishedAt, context: RunContext) -> bool:
        named = _RUN_FOLDER.fullmatch(folder.name)
        if not named or named[1] > limit.strftime(_STAMP) or (folder.is_local and os.path.islink(folder.path)):
            return False
        marker = json.loads(folders.read(folder / _MARKER))
        run_id = marker["run_id"]
        if folder.name != self._run_folder(run_id, named[1]) or datetime.fromisoformat(marker["written"]) > limit:
            return False
        finished = context.call(lambda: finished_at(run_id))
        return finished is not None and finished <= limit

    @property
    def _runs(self) -> str:
        return f"hand-offs/{_safe(self.dag_id)}/{_safe(self.sequence)}"

    def _run_folder(self, run_id: str, stamp: str) -> str:
        owner = json.dumps([self.installation, self.dag_id, self.sequence, run_id])
        return f"{stamp}-{hashlib.sha256(owner.encode()).hexdigest()[:20]}"


def _safe(name: str) -> str:
    """Only for people to read: the digest and the random suffix keep folders apart."""
    return re.sub(r"[^\w.-]|^\.", "_", name, flags=re.ASCII)[:100]
