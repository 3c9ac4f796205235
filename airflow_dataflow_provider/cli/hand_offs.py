"""Finds the hand-offs of all DAGs, for `airflow dataflow clean`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from datetime import datetime
from types import SimpleNamespace
from typing import Any, NamedTuple

from airflow_dataflow_provider.connectors.files.storage import Location, locate
from airflow_dataflow_provider.orchestration import airflow_internals
from airflow_dataflow_provider.orchestration.sequences import folders, settings, staging

# All that `locate` asks of a run. A command has one thread, so it calls Airflow directly.
_NO_RUN: Any = SimpleNamespace(call=lambda function: function())


class RunFolder(NamedTuple):
    """The hand-offs of one sequence in one run."""

    folder: Location
    dag_folder: str
    sequence_folder: str

    def remove_if_expired(self, limit: datetime, *, dry_run: bool) -> staging.Owner | None:
        """Returns its run, if that finished before `limit`."""
        owner = staging.old_owner(self.folder, settings.installation(), limit, self.dag_folder, self.sequence_folder)
        finished = owner and settings.end_of(airflow_internals.stored_run(owner.dag_id, owner.run_id))
        if not finished or finished > limit:
            return None
        if not dry_run:
            staging.remove_run_folder(self.folder)
        return owner


def known_stagings() -> list[tuple[str, str | None]]:
    """The default staging and those that the DAGs name, each with its connection."""
    default = settings.default_staging()
    found: dict[tuple[str, str | None], None] = {(default, None): None}
    templated = set()
    for task in airflow_internals.stored_tasks():
        if task.task_type == "StageOperator":
            fields = getattr(task, "partial_kwargs", None) or vars(task)
            path, conn_id = fields.get("staging") or default, fields.get("staging_conn_id")
            # An XComArg is stored as its template.
            if isinstance(path, str) and not any(mark in f"{path}{conn_id}" for mark in ("{{", "{%")):
                found[path, conn_id] = None
            else:
                templated.add(task.dag_id)
    for dag_id in sorted(templated):
        print(f"The staging of {dag_id} is a template. To clean it, give its path as --staging.", file=sys.stderr)
    return list(found)


def run_folders(path: str, conn_id: str | None) -> Iterator[RunFolder]:
    for dag in _subfolders(locate(path, conn_id, _NO_RUN) / staging.HAND_OFFS):
        for sequence in _subfolders(dag):
            yield from (RunFolder(run, dag.name, sequence.name) for run in _subfolders(sequence))


def _subfolders(folder: Location) -> list[Location]:
    try:
        return [child for child in folders.children(folder) if not folders.is_link(child)]
    except (FileNotFoundError, NotADirectoryError):
        return []
