"""Runs one component in a real flow, and records when rows enter and leave it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from polars.testing import assert_frame_equal

from airflow_dataflow_provider.components.destinations.memory import MemoryDestination
from airflow_dataflow_provider.components.sources.memory import MemorySource
from airflow_dataflow_provider.engine import (
    ERRORS,
    INPUT,
    OUTPUT,
    Component,
    Dataflow,
    Inputs,
    Map,
    Output,
    Rejected,
    Routed,
    RunContext,
    Stream,
    Transform,
)

Samples = Mapping[str, list[pl.DataFrame]]
"""For each input, a frame for each link into it."""


@dataclass
class Observation:
    outputs: dict[str, pl.DataFrame] = field(default_factory=dict)
    rows_before_end: int = 0
    """Rows given while some input still ran."""
    out_of_step: bool = False
    """Whether it gave an output more rows than the batch that it had just taken from its main input."""
    _open_inputs: set[str] = field(default_factory=set)
    _taken: int = 0
    _given: dict[str, int] = field(default_factory=dict)

    def taking(self, port: str, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for batch in batches:
            self.took(port, batch.height)
            yield batch
        self.took(port, 0)
        self._open_inputs.discard(port)

    def took(self, port: str, rows: int) -> None:
        if port == INPUT:
            self._taken, self._given = rows, {}

    def giving(self, outputs: Output | Iterable[Output]) -> Iterator[Output]:
        for output in [outputs] if isinstance(outputs, Output) else outputs:
            default_port = ERRORS if isinstance(output, Rejected) else OUTPUT
            port, rows = output if isinstance(output, Routed) else (default_port, output)
            self._given[port] = self._given.get(port, 0) + len(rows)
            self.out_of_step |= self._given[port] > self._taken
            self.rows_before_end += len(rows) if self._open_inputs else 0
            yield output


def observe(original: Component, samples: Samples, **flow_options: Any) -> Observation:
    seen = Observation(_open_inputs=set(samples))
    component = copy.copy(original)
    component.links_in, component.links_out, component.claim = [], [], None
    _spy_on(component, seen)
    for port, frames in samples.items():
        for frame in frames:
            MemorySource(frame) >> component.input_port(port)
    kept = {port: component.output_port(port) >> MemoryDestination() for port in component.all_outputs}
    Dataflow(component, **flow_options).run()
    seen.outputs = {port: destination.frame for port, destination in kept.items()}
    return seen


def require_same(given: pl.DataFrame, expected: pl.DataFrame, fault: str, **options: Any) -> None:
    try:
        assert_frame_equal(given, expected, **options)
    except AssertionError as error:
        raise AssertionError(f"{fault}: {error}") from None


def _spy_on(component: Component, seen: Observation) -> None:
    if isinstance(component, Stream):
        process = component.process

        def spied_process(inputs: Inputs, context: RunContext) -> Iterable[Output]:
            return seen.giving(process({port: seen.taking(port, each) for port, each in inputs.items()}, context))

        component.process = spied_process  # type: ignore[method-assign]
    elif isinstance(component, Map):
        bind = component.bind

        def spied_bind(schema: pl.Schema, context: RunContext) -> Transform:
            transform = bind(schema, context)

            def spied_transform(batch: pl.DataFrame) -> Iterable[Output]:
                seen.took(INPUT, batch.height)
                return seen.giving(transform(batch))

            return spied_transform

        component.bind = spied_bind  # type: ignore[method-assign]
