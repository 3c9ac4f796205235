"""`@task.dataflow`: a function that builds a flow, as a task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from airflow.sdk.bases.decorator import DecoratedOperator, TaskDecorator, task_decorator_factory

from airflow_dataflow_provider.operators.dataflow import DataflowOperator


class _DecoratedDataflowOperator(DecoratedOperator, DataflowOperator):  # type: ignore[misc]
    custom_operator_name = "@task.dataflow"
    template_fields: Sequence[str] = DataflowOperator.template_fields

    def __init__(self, *, python_callable: Callable[..., Any], op_args: Any, op_kwargs: Any, **kwargs: Any) -> None:
        arguments = {"op_args": op_args, "op_kwargs": op_kwargs}
        upstream = {"flow": python_callable, **arguments}
        super().__init__(python_callable=python_callable, kwargs_to_upstream=upstream, **arguments, **kwargs)


def dataflow_task(python_callable: Callable[..., Any] | None = None, **kwargs: Any) -> TaskDecorator:
    """Run the flow that the function returns. It takes the arguments of `DataflowOperator`."""
    return task_decorator_factory(python_callable, decorated_operator_class=_DecoratedDataflowOperator, **kwargs)
