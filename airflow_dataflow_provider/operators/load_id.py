"""Names the load that a task's attempts share, until one of them succeeds.

Airflow tells a task nothing of how its earlier tries ended, and clearing a task wipes its XComs and its state store,
whether it had failed or succeeded. A Variable outlives that. So one marks each open load, and goes once Airflow has
recorded the task's success. The id is in its key: listing keys raises on a fault where `Variable.get` would answer
"not found", and a second id would load the rows again.
"""

from __future__ import annotations

import hashlib
import uuid
from typing import TYPE_CHECKING, Any

from airflow.sdk import Variable

if TYPE_CHECKING:
    from airflow.sdk import Context


def open_load(context: Context) -> str:
    prefix = _prefix(context)
    for key in _open_loads(context):
        return key.removeprefix(prefix)
    ti, load_id = context["ti"], uuid.uuid4().hex
    task = ti.task_id if ti.map_index in (None, -1) else f"{ti.task_id}[{ti.map_index}]"
    Variable.set(
        prefix + load_id,
        f"{ti.dag_id} / {ti.run_id} / {task}",
        description="A dataflow load that has not succeeded yet. If this is deleted, its task appends its rows again.",
    )
    return load_id


def forget_deleted_run(context: Context) -> None:
    """At a task's very first start, an open load can only be left from a deleted run with the same id and date."""
    if context["ti"].try_number == 1 and not context["dag_run"].clear_number:
        for key in _open_loads(context):
            Variable.delete(key)


def close_load(context: Context) -> None:
    """A success callback. Airflow also calls those when it has turned the success down, after "mark failed"."""
    ti: Any = context["ti"]
    for key in _open_loads(context):
        if ti.get_ti_count(ti.dag_id, ti.map_index, [ti.task_id], run_ids=[ti.run_id], states=["success"]):
            Variable.delete(key)


def _open_loads(context: Context) -> list[str]:
    return list(Variable.keys(_prefix(context)))


def _prefix(context: Context) -> str:
    ti, iteration = context["ti"], getattr(context.get("loop"), "index", None)
    place = (ti.dag_id, ti.run_id, context["dag_run"].run_after.timestamp(), ti.task_id, ti.map_index, iteration)
    return f"dataflow_load.{hashlib.sha256(repr(place).encode()).hexdigest()[:24]}."
