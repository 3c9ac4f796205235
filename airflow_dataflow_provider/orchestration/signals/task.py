from __future__ import annotations

from typing import Any

from airflow_dataflow_provider.orchestration.signals.base import SignalFromTask


class TaskSignal(SignalFromTask):
    """Fires when a task, or every task of a task group, has succeeded. Its value is `True`.

    The wait fails if one of them fails. If one is skipped, so is the waiting task.

    Args:
        task_id: The task or task group, or its id.
        dag_id: Another DAG. It needs `run_id`.
        run_id: Another run; it may be a template or an XComArg.
        map_index: One instance of a mapped task. Without it, all must succeed.

    Example:
        >>> TaskSignal("publish", dag_id="rates", run_id="{{ run_id }}")
        TaskSignal(publish, dag_id=rates, run_id={{ run_id }})
    """

    def __init__(
        self, task_id: Any, *, dag_id: str | None = None, run_id: Any = None, map_index: int | str | None = None
    ) -> None:
        super().__init__(task_id, None, dag_id=dag_id, run_id=run_id, map_index=map_index)
