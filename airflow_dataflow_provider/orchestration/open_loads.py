"""The Variables that mark the loads which have not succeeded, and the listener that settles them on Airflow's servers.

Airflow tells a task nothing of how its earlier tries ended, and clearing a task wipes its XComs and its state store,
whether it had failed or succeeded. A Variable outlives that. A task deletes its own once it has succeeded. It cannot
when it is marked a success by hand, or dies just then, but the API server and the scheduler know its state.

Every Airflow process loads this, so it imports little.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from typing import Any

from airflow.listeners import hookimpl


def run_prefix(dag_run: Any) -> str:
    return f"dataflow_load.{_digest(dag_run.dag_id, dag_run.run_id, dag_run.run_after.timestamp())}."


def task_prefix(dag_run: Any, ti: Any) -> str:
    """The same from a worker's task instance as from a server's, which calls a loop's pass its map index."""
    return f"{run_prefix(dag_run)}{_digest(ti.task_id, getattr(ti, 'region_index', ti.map_index))}."


def ending_suffix(ti: Any) -> str:
    """Of the key that says that Airflow is about to hear of a success. A clear changes it, and a retry does not."""
    return f".ending-{ti.max_tries}"


@hookimpl
def on_task_instance_success(previous_state: object, task_instance: Any) -> None:
    if previous_state is None:  # Marked by hand. Otherwise this is a worker.
        _settle(task_instance.dag_run)


@hookimpl
def on_dag_run_success(dag_run: Any) -> None:
    _settle(dag_run)


@hookimpl
def on_dag_run_failed(dag_run: Any) -> None:
    _settle(dag_run)


def _settle(dag_run: Any) -> None:
    """Within the transaction that changes the state, so that no clear can come between."""
    from airflow.models import Variable
    from sqlalchemy import delete, orm, select

    session = orm.object_session(dag_run)
    of_run = select(Variable.key).where(Variable.key.startswith(run_prefix(dag_run), autoescape=True))
    if session is None or not (keys := session.scalars(of_run).all()):
        return
    tasks = defaultdict(list)  # The passes of a loop share the prefixes of a mapped task.
    for ti in dag_run.get_task_instances(session=session):
        tasks[task_prefix(dag_run, ti)].append(ti)
    for key in keys:
        tis = tasks[".".join(key.split(".")[:3]) + "."]
        succeeded = all(ti.state == "success" for ti in tis)
        did_not = all(ti.state in ("failed", "skipped") and key.endswith(ending_suffix(ti)) for ti in tis)
        if tis and (succeeded or did_not):
            session.execute(delete(Variable).where(Variable.key == key))


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
