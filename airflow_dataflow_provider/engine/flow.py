"""The flow that users build and run."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

from airflow_dataflow_provider.engine.model.component import NOT_A_TASK, Component, Linkable, flatten
from airflow_dataflow_provider.engine.model.errors import InvalidFlow
from airflow_dataflow_provider.engine.model.explain import explain
from airflow_dataflow_provider.engine.model.graph import Graph, Step
from airflow_dataflow_provider.engine.model.plan import Plan
from airflow_dataflow_provider.engine.model.templates import refuse_templates
from airflow_dataflow_provider.engine.model.units import to_bytes
from airflow_dataflow_provider.engine.model.validation import refuse_other_flows, validate
from airflow_dataflow_provider.engine.runtime.environment import Environment
from airflow_dataflow_provider.engine.runtime.result import FlowResult
from airflow_dataflow_provider.engine.runtime.run import Run

_DEFAULT_BATCH_ROWS = 250_000


class Dataflow:
    """Every component linked to those given, as one streaming graph.

    Args:
        components: Any component of each connected part.
        memory_limit: What buffers and blocking components may hold together, such as "500MB". The rest goes to disk.
        spill_dir: Where it goes; by default the system's temporary folder.
        batch_rows: The most rows in a batch. Results do not depend on it.
        optimize: False runs each step as it is written, on every column.
    """

    def __init__(
        self,
        *components: Linkable | Sequence[Linkable],
        memory_limit: str | int = "1GB",
        spill_dir: str | os.PathLike[str] | None = None,
        batch_rows: int | None = None,
        optimize: bool = True,
    ) -> None:
        self._roots = [each.component for each in flatten(components)]
        if not self._roots:
            raise InvalidFlow("A Dataflow needs a component: Dataflow(source).")
        if batch_rows is not None and (not isinstance(batch_rows, int) or batch_rows < 1):
            raise InvalidFlow(f"batch_rows is a whole number from 1, not {batch_rows!r}.")
        self.memory_limit = to_bytes(memory_limit)
        self.spill_dir = None if spill_dir is None else os.fspath(spill_dir)
        self.batch_rows = batch_rows
        self.optimize = optimize
        self._substitutes: dict[Component, Component] = {}
        self._identity = frozenset(self._roots), len(self.graph().edges)

    def graph(self) -> Graph:
        """The checked graph as it is linked now."""
        graph = Graph(self._roots, self._substitutes)
        validate(graph)
        return graph

    def claim(self) -> None:
        """Mark the components as this flow's, so that no other flow of theirs can be a task.

        Two flows that share a component are one graph, so each of their tasks would run both, and load twice.
        """
        for component in self.graph().steps:
            if component.claim != self._identity:
                component.refuse_if_claimed()
            component.claim = self._identity

    def substitute(self, choose: Callable[[Step], Component]) -> Self:
        """A flow with the same links and names, where `choose` gives what runs at each step."""
        flow = copy.copy(self)
        flow._substitutes = {step.origin: choose(step) for step in self.graph()}
        return flow

    def start(self, cancel: threading.Event | None = None, *, environment: Environment | None = None) -> Run:
        """Start a run and return at once. Setting `cancel` cancels it."""
        graph = self.graph()
        if environment is None and not self._substitutes:  # A flow with substitutes has been rendered.
            refuse_templates(graph)
        environment = environment or Environment()
        if not environment.has_other_flows:
            refuse_other_flows(graph)
        return Run(
            graph,
            self._plan(graph),
            environment,
            memory_limit=self.memory_limit,
            spill_dir=self.spill_dir,
            batch_rows=self.batch_rows or _DEFAULT_BATCH_ROWS,
            cancel=cancel,
        )

    def run(self) -> FlowResult:
        """Run to the end and return each component's counts."""
        run = self.start()
        try:
            self.watch(run)
            return run.result()
        except BaseException:  # Ctrl-C must not leave the flow running on to publish.
            run.cancel()
            run.wait()
            raise

    def watch(self, run: Run) -> None:
        """Called by `run` while the flow runs, for a subclass that shows progress."""

    def explain(self) -> str:
        """The graph as text, with where it blocks, spills and publishes, and what is pruned and fused."""
        graph = self.graph()
        return explain(graph, self._plan(graph))

    def _plan(self, graph: Graph) -> Plan:
        return Plan(graph if self.optimize else ())

    def update_relative(self, *_: object, **__: object) -> NoReturn:
        """Airflow calls this on what is linked to a task."""
        raise InvalidFlow(NOT_A_TASK)

    def __repr__(self) -> str:
        return f"Dataflow({', '.join(step.name for step in Graph(self._roots, self._substitutes))})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
