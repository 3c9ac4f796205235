"""Where hand-offs are kept, and for how long."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from airflow_dataflow_provider.connectors.files.storage import Location, locate
from airflow_dataflow_provider.engine import RunContext
from airflow_dataflow_provider.orchestration.sequences import folders

HAND_OFFS = "hand-offs"
_MARKER = "run.json"
_STAMP = "%Y%m%dT%H%M%S"
_RUN_FOLDER = re.compile(r"(\d{8}T\d{6})-([0-9a-f]{20})")

FinishedAt = Callable[[str], datetime | None]
"""When the run with this id finished. None while it has not; `LONG_AGO` if Airflow has no such run."""
LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Staging:
    """One run's folder under `staging`. An address is a folder's path from there."""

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
        digest = _digest(self.installation, self.dag_id, self.sequence, self.run_id)
        run = f"{self.run_after.astimezone(UTC).strftime(_STAMP)}-{digest}"
        return f"{self._runs}/{run}/{_safe(task)}-{os.urandom(8).hex()}"

    def mark(self, address: str, root: Location) -> None:
        """Record which run owns the folder, before anything else is put there."""
        owner = {"dag_id": self.dag_id, "sequence": self.sequence, "run_id": self.run_id}
        written = datetime.now(UTC).isoformat()
        folders.write_json(root / os.path.dirname(address) / _MARKER, owner | {"written": written})

    def remove_expired(self, retention: timedelta, finished_at: FinishedAt, context: RunContext) -> None:
        """Remove this sequence's hand-offs in the runs that finished over `retention` ago."""
        limit = datetime.now(UTC) - retention
        for folder in folders.children(self.root(context) / self._runs):
            try:
                owner = old_owner(folder, self.installation, limit, self.dag_id, self.sequence)
                if owner is None or (owner.dag_id, owner.sequence) != (self.dag_id, self.sequence):
                    continue
                finished = context.call(functools.partial(finished_at, owner.run_id))
                if finished is not None and finished <= limit:
                    remove_run_folder(folder, context.check)
                    context.log.info("Removed the expired hand-offs in %s", folder)
            except Exception as error:  # A failed clean-up is no reason to fail a load.
                context.log.warning("Could not clean up %s: %s", folder, error)

    @property
    def _runs(self) -> str:
        return f"{HAND_OFFS}/{_safe(self.dag_id)}/{_safe(self.sequence)}"


class Owner(NamedTuple):
    dag_id: str
    sequence: str
    run_id: str


def old_owner(folder: Location, installation: str, limit: datetime, dag_id: str, sequence: str) -> Owner | None:
    """The run that owns a run folder, if this Airflow made the folder and has not written to it since `limit`.

    A marker may hold no `dag_id` or `sequence`. The given ones are then tried against the digest in the folder's name.
    """
    named = _RUN_FOLDER.fullmatch(folder.name)
    if not named or named[1] > limit.strftime(_STAMP) or folders.is_link(folder):
        return None
    try:
        marker = json.loads(folders.read(folder / _MARKER))
    except FileNotFoundError:  # Not ours, or another clean-up has just removed it.
        return None
    owner = Owner(marker.get("dag_id", dag_id), marker.get("sequence", sequence), marker["run_id"])
    is_ours = named[2] == _digest(installation, *owner)
    return owner if is_ours and datetime.fromisoformat(marker["written"]) <= limit else None


def remove_run_folder(folder: Location, check_cancelled: Callable[[], None] = lambda: None) -> None:
    # The marker goes last, so that the next clean-up can finish what an interrupted one began.
    for child in sorted(folders.children(folder), key=lambda child: child.name == _MARKER):
        check_cancelled()
        folders.remove(child)
    folders.remove(folder)


def _digest(installation: str, dag_id: str, sequence: str, run_id: str) -> str:
    return hashlib.sha256(json.dumps([installation, dag_id, sequence, run_id]).encode()).hexdigest()[:20]


def _safe(name: str) -> str:
    """The name as part of a path. Two names may give the same, since a digest or a suffix keeps folders apart."""
    return re.sub(r"[^\w.-]|^\.", "_", name, flags=re.ASCII)[:100]
