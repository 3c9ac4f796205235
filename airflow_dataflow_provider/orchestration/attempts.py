"""What Airflow tells a task of its earlier tries.

It does not tell how they ended, and a clear wipes a task's XComs and state store whether it had failed or succeeded.
So a task ends its load in the ledger itself, once Airflow has recorded its success.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from airflow.sdk import Context, Variable

from airflow_dataflow_provider.engine import Attempt, CannotFinish, TaskKey, VersionOneLoad


def attempt_of(context: Context) -> Attempt:
    """It makes no call to Airflow."""
    ti: Any = context["ti"]
    run: Any = context["dag_run"]
    task = TaskKey(ti.dag_id, ti.run_id, ti.task_id, -1 if ti.map_index is None else ti.map_index, _loop_index(context))
    is_first = ti.try_number <= 1 and not run.clear_number and not context.get("task_reschedule_count")
    # A clear raises max_tries, and starts a finished run again. A retry does neither.
    series = f"{ti.max_tries} {run.start_date and run.start_date.timestamp()}"
    return Attempt(task, str(ti.id), ti.try_number, series, is_first)


def upstream_runs(context: Context) -> list[Any]:
    """A task is not told when another ran. But no two runs of a task take the same time, to the microsecond."""
    ti: Any = context["ti"]
    upstream = context["task"].get_flat_relative_ids(upstream=True)
    ended = ti.get_task_breadcrumbs(ti.dag_id, ti.run_id) if upstream else ()
    return sorted(
        (each["task_id"], each["map_index"], each["duration"] or 0) for each in ended if each["task_id"] in upstream
    )


def end_load(steps: Sequence[Callable[[], object]], context: Context) -> None:
    """A success callback. Airflow also calls those when it has turned the success down, after "mark failed"."""
    ti: Any = context["ti"]
    if steps and ti.get_ti_count(ti.dag_id, ti.map_index, [ti.task_id], run_ids=[ti.run_id], states=["success"]):
        for step in steps:
            try:
                step()
            except Exception:
                context["task"].log.exception("The load stays open, so a clear will finish it and not start a new one")


def load_of_version_1(context: Context) -> tuple[VersionOneLoad, list[str]] | None:
    """The load, and the keys of the Variables that hold it open."""
    ti: Any = context["ti"]
    run = _digest(ti.dag_id, ti.run_id, context["dag_run"].run_after.timestamp())
    task = _digest(ti.task_id, getattr(ti, "region_index", ti.map_index))
    prefix = f"dataflow_load.{run}.{task}.{_loop_index(context)}."
    keys = sorted(Variable.keys(prefix))
    key = next((key for key in keys if "." not in key.removeprefix(prefix)), None)
    if key is None:
        return None
    if endings := [
        each for each in keys if each.startswith(f"{key}.ending-") and each != f"{key}.ending-{ti.max_tries}"
    ]:
        raise CannotFinish(
            "an earlier try published its rows and died as it ended, and Airflow does not tell whether that try "
            f"counts as a success. To load the rows again, delete the Variable {key}. To keep the one copy, "
            f"delete {endings[0]} instead. Then clear this task."
        )
    notes = [each.removeprefix(f"{key}.note-") for each in keys if each.startswith(f"{key}.note-")]
    return VersionOneLoad(key.removeprefix(prefix), notes, f"delete the Variable {key}"), keys


def _loop_index(context: Context) -> int:
    return int(getattr(context.get("loop"), "index", 0))


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
