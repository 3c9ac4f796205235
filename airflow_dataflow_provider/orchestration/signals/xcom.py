from __future__ import annotations

from typing import Any

from airflow.sdk import XComArg

from airflow_dataflow_provider.orchestration.signals.from_task import SignalFromTask


class XComSignal(SignalFromTask):
    """Fires when a task that is running, deferred or successful has pushed an XCom, and gives its value.

    The wait fails if that task fails, or ends without pushing it. If that task is skipped, or is a rejected
    approval, the waiting task is skipped.

    Args:
        task_id: The task, or its id.
        key: The XCom's key; by default the task's return value.
        dag_id: Another DAG. By default the wait is for its run with this run's logical date.
        run_id: Another run, by its id; it may be a template or an XComArg.
        logical_date: Another run, by its logical date; a datetime, a template or an XComArg.
        map_index: One instance of a mapped task. Without it, all must push, and the value is their list.
        expect: A value, or a function of the value. Anything else fails the wait.

    Example:
        >>> XComSignal("close_books", key="closed", expect=True)
        XComSignal(close_books, key=closed)
    """

    def __init__(
        self,
        task_id: Any,
        key: str = "return_value",
        *,
        dag_id: str | None = None,
        run_id: Any = None,
        logical_date: Any = None,
        map_index: int | str | None = None,
        expect: Any = None,
    ) -> None:
        if isinstance(task_id, XComArg) and key == "return_value":
            key = getattr(task_id, "key", key)
        super().__init__(
            task_id, key, dag_id=dag_id, run_id=run_id, logical_date=logical_date, map_index=map_index, expect=expect
        )

    def how_to_release(self) -> str:
        return f"Let the task {self._where()} push the XCom {self.key!r}."
