from __future__ import annotations

from typing import Any

from airflow_dataflow_provider.orchestration.signals.from_task import SignalFromTask


class TaskSignal(SignalFromTask):
    """Fires when a task, or every task of a task group, has succeeded. Its value is `True`.

    The wait fails if one of them fails. If one is skipped, or is a rejected approval, the waiting task is skipped.

    Args:
        task_id: The task or task group, or its id.
        dag_id: Another DAG. By default the wait is for its run with this run's logical date.
        run_id: Another run, by its id; it may be a template or an XComArg.
        logical_date: Another run, by its logical date; a datetime, a template or an XComArg.
        map_index: One instance of a mapped task. Without it, all must succeed.

    Example:
        >>> TaskSignal("publish", dag_id="rates")
        TaskSignal(publish, dag_id=rates)
    """

    def __init__(
        self,
        task_id: Any,
        *,
        dag_id: str | None = None,
        run_id: Any = None,
        logical_date: Any = None,
        map_index: int | str | None = None,
    ) -> None:
        super().__init__(task_id, None, dag_id=dag_id, run_id=run_id, logical_date=logical_date, map_index=map_index)

    def how_to_release(self) -> str:
        return f"Let {self._where()} succeed."
