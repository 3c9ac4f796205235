"""The first rows at each output of a flow, from a copy of it that has no destinations."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Callable

import polars as pl

from airflow_dataflow_provider.components.destinations.void import VoidDestination
from airflow_dataflow_provider.engine import (
    INPUT,
    OUTPUT,
    Component,
    Dataflow,
    Destination,
    FlowCancelled,
    InvalidFlow,
    Map,
    Step,
)

_BATCH_ROWS = 1000
"""Small, so that a slow function gets few more rows than are shown."""


class Preview(dict[str, pl.DataFrame]):
    """A frame for each linked output: a main one as "name", any other as "name.port"."""

    def __missing__(self, name: str) -> pl.DataFrame:
        raise KeyError(f"The preview has no output {name!r}. It has: {', '.join(self)}.")

    def __repr__(self) -> str:
        with pl.Config(tbl_hide_dataframe_shape=True, tbl_rows=-1):
            return "\n\n".join(f"{name}\n{frame}" for name, frame in self.items())


class _StandIn(VoidDestination):
    is_stand_in = True


def preview(flow: Dataflow, rows: int) -> Preview:
    if not isinstance(rows, int) or rows < 1:
        raise InvalidFlow(f"rows is a whole number from 1, not {rows!r}.")
    graph, enough = flow.graph(), threading.Event()
    copies = {step: _unlinked(step) for step in graph if step.edges_in or step.edges_out}
    for edge in graph.edges:
        copies[edge.source].output_port(edge.output) >> copies[edge.target].input_port(edge.input)
    samples: dict[str, _Sample] = {}
    needed: list[_Sample] = []

    def stop_if_enough() -> None:
        if all(sample.is_complete for sample in needed):
            enough.set()

    for step, component in copies.items():
        for port in dict.fromkeys(edge.output for edge in step.edges_out):
            sample = samples[step.name if port == OUTPUT else f"{step.name}.{port}"] = _Sample(rows, stop_if_enough)
            component.output_port(port) >> sample >> _StandIn()
            if _is_on_main_path(step, port):
                needed.append(sample)
    if copies:
        batch_rows = min(flow.batch_rows or _BATCH_ROWS, _BATCH_ROWS)
        run = Dataflow(
            *copies.values(), memory_limit=flow.memory_limit, spill_dir=flow.spill_dir, batch_rows=batch_rows
        ).start(enough)
        try:
            with contextlib.suppress(FlowCancelled):
                run.result()
        finally:  # Also after Ctrl-C.
            run.cancel()
            run.wait()
    return Preview({name: sample.frame for name, sample in samples.items()})


def _is_on_main_path(step: Step, port: str) -> bool:
    """Whether rows get there without leaving by a port for exceptions, at which none may ever come."""
    paths, seen = [(step, port)], set()
    while paths:
        step, port = paths.pop()
        if port in step.origin.outputs and step not in seen:
            if not step.edges_in:
                return True
            seen.add(step)
            main_edges = [edge for edge in step.edges_in if edge.input == INPUT] or step.edges_in
            paths += [(edge.source, edge.output) for edge in main_edges]
    return False


def _unlinked(step: Step) -> Component:
    """A copy with no links, waits or `on_completion`. In a destination's place, one that discards."""
    original = step.component
    component = VoidDestination() if isinstance(original, Destination) else copy.copy(original)
    Component.__init__(
        component, name=step.name, max_errors=original.max_errors, max_error_rate=original.max_error_rate
    )
    component.rejects, component.wait_for, component.claim = original.rejects, (), None
    return component


class _Sample(Map):
    """Keeps the first rows that it gets. It calls `on_surplus` for each batch that it no longer needs."""

    def __init__(self, rows: int, on_surplus: Callable[[], None]) -> None:
        super().__init__(on_completion=self._complete)
        self.frame = pl.DataFrame()
        self.is_complete = False
        self._rows, self._on_surplus = rows, on_surplus

    def transform(self, batch: pl.DataFrame) -> pl.DataFrame:
        if self.is_complete:
            self._on_surplus()
        else:
            self.frame = (self.frame.vstack(batch) if self.frame.height else batch).head(self._rows)
            self.is_complete = self.frame.height == self._rows
        return batch.clear()

    def _complete(self) -> None:
        self.is_complete = True
