"""Reports a run's counts to Airflow's metrics, and its rejected rows to `on_rejects_callback`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.observability import stats

from airflow_dataflow_provider.engine import InvalidFlow, Run, Source

RejectsCallback = Callable[["Context", Mapping[str, int]], object]

_ENDING_CALLBACKS = ("on_success_callback", "on_retry_callback", "on_failure_callback", "on_skipped_callback")


def send_metrics(run: Run, ti: Any) -> None:
    """What an earlier try published is left out, since that try has counted it."""
    for step in run.graph:
        counts = run.counts[step.name]
        if counts.already_published:
            continue
        component = stats.normalize_name_for_stats(step.name, log_warning=False)
        tags = {"dag_id": ti.dag_id, "task_id": ti.task_id, "component": component}
        if isinstance(step.component, Source):
            stats.incr("dataflow.rows_read", counts.rows_out, tags=tags)
        if counts.is_destination:
            stats.incr("dataflow.rows_written", counts.rows_written, tags=tags)
        stats.incr("dataflow.rows_rejected", counts.rows_rejected, tags=tags)
        stats.timing("dataflow.duration", timedelta(seconds=counts.seconds), tags=tags)


def callback_list(given: Any) -> list[RejectsCallback]:
    callbacks = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    if not all(map(callable, callbacks)):
        raise InvalidFlow("on_rejects_callback takes a function of (context, counts), or a list of them.")
    return callbacks


def add_rejects_callbacks(task: BaseOperator, callbacks: Sequence[RejectsCallback], run: Run) -> None:
    """If rows were rejected, have Airflow call these with the task's own callbacks, however the try ends."""
    rejected = {name: counts.rows_rejected for name, counts in run.counts.items() if counts.rows_rejected}

    def with_counts(callback: RejectsCallback) -> Callable[[Context], object]:
        return lambda context: callback(context, dict(rejected))

    for name in _ENDING_CALLBACKS if rejected else ():
        setattr(task, name, [*getattr(task, name), *map(with_counts, callbacks)])
