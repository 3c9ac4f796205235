"""The sequence goes on after a stage that `when=` skipped. Any other skip spreads to the stages after it."""

from __future__ import annotations

from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowSkipException

from airflow_dataflow_provider.orchestration.sequences.addresses import XCOM_KEY, task_states


def spread_skip(task: BaseOperator, ti: Any, group_index: int) -> None:
    """Skip this task if one before it was skipped and did not pass its input on.

    What follows a stage with `when=` has the trigger rule none_failed, under which Airflow spreads no skip.
    """
    for task_id in sorted(task.upstream_task_ids):
        for index, state in task_states(ti, task_id).items():
            relevant = group_index < 0 or index in (-1, group_index)
            if relevant and state == "skipped" and not ti.xcom_pull(task_id, key=XCOM_KEY, map_indexes=index):
                raise AirflowSkipException(f"{task_id} was skipped.")


def map_index(ti: Any) -> int:
    return -1 if ti.map_index is None else int(ti.map_index)


class SequenceEnd(BaseOperator):
    """Follows the last stages where one has `when=`, so that skipping it does not skip the rest of the DAG."""

    def execute(self, context: Context) -> None:
        spread_skip(self, context["ti"], map_index(context["ti"]))
