"""Names the load that a task's attempts share, until one of them succeeds.

The id is in a Variable's key: listing keys raises on a fault where `Variable.get` would answer "not found", and a
second id would load the rows again.
"""

from __future__ import annotations

import uuid
from typing import TYPE_CHECKING, Any

from airflow.sdk import Variable
from airflow.sdk.exceptions import AirflowFailException

from airflow_dataflow_provider.orchestration.open_loads import ending_suffix, task_prefix

if TYPE_CHECKING:
    from airflow.sdk import Context

_NOTE = ".note-"


def open_load(context: Context) -> str:
    ti, prefix, keys = context["ti"], _prefix(context), _keys(context)
    key = next((key for key in keys if "." not in key.removeprefix(prefix)), None)
    if key is None:
        key = prefix + uuid.uuid4().hex
        _set(key, context, "A dataflow load that has not succeeded. If this is deleted, its task appends again.")
    for ending in (each for each in keys if each.startswith(f"{key}.") and _NOTE not in each):
        if ending != key + ending_suffix(ti):
            raise AirflowFailException(
                "An earlier try published its rows and died as it ended, and Airflow does not tell whether that try "
                f"counts as a success. To append the rows again, delete the Variable {key}. To keep the one copy, "
                f"delete {ending} instead. Then clear this task."
            )
        Variable.delete(ending)  # This is its retry, so it did not succeed.
    return key.removeprefix(prefix)


def notes(context: Context, load_id: str) -> list[str]:
    return [key.partition(_NOTE)[2] for key in _keys(context) if key.startswith(_prefix(context) + load_id + _NOTE)]


def add_note(context: Context, load_id: str, note: str) -> None:
    _set(_prefix(context) + load_id + _NOTE + note, context, "A step that a dataflow load has begun.")


def end_load(context: Context, load_id: str) -> None:
    """From now until `close_load`, a try that dies may have succeeded or not."""
    key = _prefix(context) + load_id + ending_suffix(context["ti"])
    _set(key, context, "A dataflow load whose task was about to succeed.")


def close_load(context: Context) -> None:
    """A success callback. Airflow also calls those when it has turned the success down, after "mark failed"."""
    ti: Any = context["ti"]
    if keys := _keys(context):
        succeeded = ti.get_ti_count(ti.dag_id, ti.map_index, [ti.task_id], run_ids=[ti.run_id], states=["success"])
        for key in keys:
            if succeeded or key.endswith(ending_suffix(ti)):
                Variable.delete(key)


def forget_deleted_run(context: Context) -> None:
    """At a task's very first start, an open load can only be left from a deleted run with the same id and date."""
    if context["ti"].try_number == 1 and not context["dag_run"].clear_number:
        for key in _keys(context):
            Variable.delete(key)


def _set(key: str, context: Context, description: str) -> None:
    ti = context["ti"]
    task = ti.task_id if ti.map_index in (None, -1) else f"{ti.task_id}[{ti.map_index}]"
    Variable.set(key, f"{ti.dag_id} / {ti.run_id} / {task}", description=description)


def _keys(context: Context) -> list[str]:
    """Each load before its ending, which is the safe order in which to delete them."""
    return sorted(Variable.keys(_prefix(context)))


def _prefix(context: Context) -> str:
    return f"{task_prefix(context['dag_run'], context['ti'])}{getattr(context.get('loop'), 'index', 0)}."
