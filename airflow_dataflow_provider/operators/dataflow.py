"""Runs a flow as an Airflow task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator
from airflow.sdk.bases.decorator import determine_kwargs

from airflow_dataflow_provider.engine import Dataflow, FlowResult, InvalidFlow, Run
from airflow_dataflow_provider.operators.environment import TaskEnvironment
from airflow_dataflow_provider.operators.templating import TemplatedFlow, render_built_flow

if TYPE_CHECKING:
    from airflow.sdk import Context


class DataflowOperator(BaseOperator):
    """Runs a flow in one task."""

    template_fields: Sequence[str] = ("flow", "op_args", "op_kwargs")

    def __init__(
        self,
        *,
        flow: Dataflow | Callable[..., Dataflow],
        op_args: Sequence[Any] | None = None,
        op_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.flow = TemplatedFlow(flow) if isinstance(flow, Dataflow) else None
        self.python_callable = None if isinstance(flow, Dataflow) else flow
        self.op_args = op_args or ()
        self.op_kwargs = op_kwargs or {}

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        if isinstance(kwargs.get("flow"), Dataflow):
            kwargs["flow"] = TemplatedFlow(kwargs["flow"])
        return super().partial(**kwargs)

    def build_flow(self, context: Context) -> Dataflow:
        """The rendered flow to run. It is called on the thread that may call Airflow, as are the next two."""
        if self.flow is not None or self.python_callable is None:
            return self.flow  # type: ignore[return-value]
        arguments = determine_kwargs(self.python_callable, self.op_args, {**context, **self.op_kwargs})
        flow = self.python_callable(*self.op_args, **arguments)
        if not isinstance(flow, Dataflow):
            raise InvalidFlow(f"The function of {self.task_id} gave a {type(flow).__name__}. Return a Dataflow(...).")
        return render_built_flow(flow, self, context, (self.op_args, self.op_kwargs, context.get("params")))

    def observe(self, run: Run, context: Context) -> None:
        """Called when the run starts, every few seconds, and when it has ended, well or not."""

    def summarize(self, result: FlowResult, context: Context) -> Any:
        """The task's XCom, once the flow has published."""
        return {name: {"rows_in": each.rows_in, "rows_out": each.rows_out} for name, each in result.items()}

    def execute(self, context: Context) -> Any:
        environment = TaskEnvironment(context)
        try:
            flow = environment.submit(lambda: self.build_flow(context)).result()
            result = flow.start(environment=environment).result()
            return environment.submit(lambda: self.summarize(result, context)).result()
        finally:
            environment.close(1)
