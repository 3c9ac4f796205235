"""Runs a production flow in a test, with its ends in memory."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping
from datetime import date
from typing import Any

import polars as pl

from airflow_dataflow_provider.components.destinations.memory import MemoryDestination
from airflow_dataflow_provider.components.sources.memory import MemorySource
from airflow_dataflow_provider.engine import (
    Awaited,
    Component,
    Dataflow,
    Destination,
    Environment,
    FlowResult,
    Graph,
    InvalidFlow,
    Output,
    RunContext,
    Signal,
    Source,
    Step,
    name_awaited,
    require_columns,
)

_KEPT_OPTIONS = ("on_completion", "wait_timeout", "rejects", "max_errors", "max_error_rate")


class FlowOutcome(FlowResult):
    """A run's counts, and what it would have written."""

    def __init__(self, result: FlowResult, written: dict[str, MemoryDestination], rendered: Graph) -> None:
        super().__init__(dict(result))
        self.seconds = result.seconds
        self.written = written
        """Each swapped destination by name, with its `.rows` and `.frame`."""
        self.components: dict[str, Any] = {step.name: step.component for step in rendered}
        """Each of the flow's own components by name, with its templates filled."""


def run_flow(
    flow: Any,
    *,
    sources: Mapping[str, Any] | None = None,
    signals: Mapping[str, Any] | None = None,
    real: Collection[str] = (),
    logical_date: date | str | None = None,
    params: Mapping[str, Any] | None = None,
    op_kwargs: Mapping[str, Any] | None = None,
    xcoms: Mapping[str | tuple[str, str], Any] | None = None,
    context: Mapping[str, Any] | None = None,
) -> FlowOutcome:
    """Run a flow with its templates filled and no Airflow database. It writes nowhere, and leaves the flow as it was.

    Args:
        flow: A flow, a function that builds one, or a task of a DAG that runs one.
        sources: By name, the rows to read in a source's place, or another source. The others read for real.
        signals: By name, the value with which a signal fires at once, or an exception with which it fails.
        real: The destinations and signals to leave as they are. Every other destination keeps its rows in memory.
        logical_date: What `ds` and its kin are made from. By default, the start of 2000.
        params: The run's conf, which overrides the DAG's params.
        op_kwargs: Arguments for the function that builds the flow: for a mapped task, those of one instance.
        xcoms: What other tasks have pushed, by task id, or by `(task id, key)`.
        context: More for the template context, such as `{"var": {"value": {"bucket": "lake"}}}`.

    Example:
        >>> from airflow_dataflow_provider.testing import run_flow
        >>> orders = ParquetSource("s3://lake/{{ ds }}.parquet", name="orders")
        >>> flow = Dataflow(orders >> Filter(pl.col("quantity") > 0) >> ParquetDestination("sold.parquet", name="sold"))
        >>> outcome = run_flow(flow, sources={"orders": [{"quantity": 2}, {"quantity": 0}]}, logical_date="2024-05-01")
        >>> outcome.written["sold"].rows
        [{'quantity': 2}]
        >>> outcome.components["orders"].path
        's3://lake/2024-05-01.parquet'
    """
    from airflow_dataflow_provider.testing.rendering import as_task, render, template_context

    swaps = _Swaps(sources or {}, signals or {}, real)
    task = as_task(flow, op_kwargs or {})
    rendered = render(
        task, template_context(task, logical_date, params or {}, xcoms or {}) | dict(context or {}), swaps.sources
    )
    graph = rendered.graph()
    swaps.check_names(graph)
    result = swaps.apply(rendered).start(environment=_Alone()).result()
    return FlowOutcome(result, swaps.written, graph)


class _Alone(Environment):
    has_other_flows = False


class _Rows(MemorySource):
    """Rows with the `schema` and `columns` of the source that they stand in for."""

    def __init__(self, data: Any, original: Component) -> None:
        super().__init__(data, schema=getattr(original, "schema", None) or None)
        self._columns = getattr(original, "columns", None)

    def read(self, context: RunContext) -> Iterator[Output]:
        for output in super().read(context):
            if self._columns and isinstance(output, pl.DataFrame) and output.width:
                require_columns(output.schema, self._columns)
                output = output.select(pl.selectors.by_name(self._columns))
            yield output


class _Fired(Signal):
    def __init__(self, name: str, value: Any) -> None:
        self._name = name
        self._value = value

    def wait(self, context: RunContext) -> Any:
        if isinstance(self._value, Exception):
            raise self._value
        return self._value

    def __str__(self) -> str:
        return self._name


class _Swaps:
    def __init__(self, sources: Mapping[str, Any], signals: Mapping[str, Any], real: Collection[str]) -> None:
        self.sources = sources
        self.signals = signals
        self.real = [real] if isinstance(real, str) else real
        self.written: dict[str, MemoryDestination] = {}

    def check_names(self, graph: Graph) -> None:
        """A misspelt name would leave the real thing in place."""
        awaited = [name for step in graph for name in name_awaited(step.awaited, graph)]
        for argument, given, known in (
            ("sources", self.sources, _names_of(Source, graph)),
            ("signals", self.signals, awaited),
            ("real", self.real, _names_of(Destination, graph) + awaited),
        ):
            if unknown := [name for name in given if name not in known]:
                raise InvalidFlow(f"{argument}= names {unknown[0]!r}, which the flow lacks. It has: {known}.")

    def apply(self, flow: Dataflow) -> Dataflow:
        graph = flow.graph()

        def choose(step: Step) -> Component:
            component = copy.copy(self._stand_in(step))
            for option in _KEPT_OPTIONS:
                setattr(component, option, getattr(step.component, option))
            component.wait_for = list(map(self._signal, name_awaited(step.awaited, graph), step.awaited))
            if isinstance(component, MemoryDestination):
                self.written[step.name] = component
            return component

        return flow.substitute(choose)

    def _stand_in(self, step: Step) -> Component:
        if step.name in self.sources:
            given = self.sources[step.name]
            return given if isinstance(given, Source) else _Rows(given, step.component)
        if isinstance(step.component, Destination) and step.name not in self.real:
            return MemoryDestination(publish=step.component.publish)
        return step.component

    def _signal(self, name: str, awaited: Awaited) -> Awaited:
        if name in self.signals:
            return _Fired(name, self.signals[name])
        if isinstance(awaited, Signal) and name not in self.real:
            raise InvalidFlow(f"The flow waits for {name}. Fire it with signals={{{name!r}: value}}.")
        return awaited


def _names_of(kind: type, graph: Graph) -> list[str]:
    return [step.name for step in graph if isinstance(step.component, kind)]
