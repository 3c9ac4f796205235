"""Fills a task's templates as a run would, with no Airflow to ask."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import date
from types import SimpleNamespace
from typing import Any

import pendulum
import polars as pl
from airflow.sdk import DAG, XComArg, macros

from airflow_dataflow_provider.engine import Dataflow, InvalidFlow, RunValue
from airflow_dataflow_provider.operators.dataflow import DataflowOperator
from airflow_dataflow_provider.operators.stage import StageOperator
from airflow_dataflow_provider.orchestration.airflow_internals import MappedOperator, process_params
from airflow_dataflow_provider.orchestration.templating import changed


def as_task(flow: Any, op_kwargs: Mapping[str, Any]) -> DataflowOperator:
    """A task of its own, since rendering changes a task in place."""
    task = getattr(flow, "operator", flow)  # Calling a decorated function gives its task's XComArg.
    if isinstance(task, MappedOperator):
        task = task.unmap({"op_kwargs": op_kwargs})
    elif isinstance(task, Dataflow) or callable(task):
        task = DataflowOperator(task_id="flow", flow=getattr(task, "function", task), dag=DAG("test"))
    if not isinstance(task, DataflowOperator):
        raise InvalidFlow(
            f"run_flow takes a flow, a function that builds one, or its task: not a {type(task).__name__}."
        )
    task = task.prepare_for_execution()
    task.op_kwargs = {**task.op_kwargs, **op_kwargs}
    return task


def template_context(
    task: DataflowOperator, logical_date: date | str | None, conf: Mapping[str, Any], xcoms: Mapping[Any, Any]
) -> dict[str, Any]:
    def xcom_pull(task_ids: Any, key: str = "return_value", default: Any = None, **_: object) -> Any:
        if not isinstance(task_ids, str):
            return [xcom_pull(task_id, key, default) for task_id in task_ids]
        return xcoms.get((task_ids, key), xcoms.get(task_ids, default) if key == "return_value" else default)

    moment: Any = pendulum.parse(str(logical_date or "2000-01-01"))
    dag = task.get_dag() or DAG("test")
    run = SimpleNamespace(dag_id=dag.dag_id, run_id=f"test__{moment.isoformat()}", logical_date=moment, conf=dict(conf))
    ti = SimpleNamespace(
        dag_id=run.dag_id, run_id=run.run_id, task=task, task_id=task.task_id, map_index=-1, try_number=1
    )
    ti.xcom_pull = xcom_pull
    return {
        **dict.fromkeys(["logical_date", "data_interval_start", "data_interval_end"], moment),
        "ds": moment.strftime("%Y-%m-%d"),
        "ds_nodash": moment.strftime("%Y%m%d"),
        "ts": moment.isoformat(),
        "ts_nodash": moment.strftime("%Y%m%dT%H%M%S"),
        "ts_nodash_with_tz": moment.strftime("%Y%m%dT%H%M%S%z"),
        "dag": dag,
        "dag_run": run,
        "run_id": run.run_id,
        "task": task,
        "ti": ti,
        "task_instance": ti,
        "macros": macros,
        "params": process_params(dag, task, run.conf, suppress_exception=False),
    }


def render(task: DataflowOperator, context: Any, swapped: Collection[str]) -> Dataflow:
    """The task's flow. The XComs that a swapped source would read need not exist."""
    if task.flow is not None:
        task.flow = task.flow.substitute(
            lambda step: changed(step.component, _blank_xcom) if step.name in swapped else step.component
        )
    task.render_template_fields(context)
    # A stage would go on to look up its hand-offs, for which StageInput and StageOutput are swapped.
    return DataflowOperator.build_flow(task, context) if isinstance(task, StageOperator) else task.build_flow(context)


def _blank_xcom(value: Any, owner: object) -> Any:
    if isinstance(value, RunValue) and isinstance(value.template, XComArg):
        return pl.lit(None, value.dtype)
    return None if isinstance(value, XComArg) else value
