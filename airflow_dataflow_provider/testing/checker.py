"""Proves by behaviour what a component declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from airflow_dataflow_provider.engine import INPUT, Blocking, Component, Destination, Source
from airflow_dataflow_provider.testing.declarations import check_column_use, check_empty_inputs, check_partitions
from airflow_dataflow_provider.testing.observing import Observation, Samples, observe, require_same

Sample = pl.DataFrame | list[pl.DataFrame]

_BATCH_ROWS = (1, 2, 7)
_MIN_SAMPLE_ROWS = 3


def check_component(
    component: Component,
    sample: Sample | Mapping[str, Sample] | None = None,
    *,
    ordered: bool = True,
    read_back: Callable[[], pl.DataFrame] | None = None,
) -> None:
    """Raise `AssertionError` unless the component behaves as it declares, whatever the batch size.

    It is run several times on the sample. It must give the same rows in batches of any size and, if it holds rows,
    with next to no memory; it must accept an empty input; and rows must leave when `.blocking` and `.synchronous`
    say that they do. Its `column_use`, `group_keys` and `partitionable` must be true of the sample.

    Args:
        component: The component, which is copied and left unlinked.
        sample: Its input, which should show all that it does: a frame, a list of frames to link in side by side,
            or a mapping from input names to either. A source has none.
        ordered: Whether the order of its rows must be the same too.
        read_back: For a destination, a function that returns what the last run wrote.
    """
    by_port = sample if isinstance(sample, Mapping) else {} if sample is None else {INPUT: sample}
    samples = {port: each if isinstance(each, list) else [each] for port, each in by_port.items()}
    if samples and max(frame.height for frames in samples.values() for frame in frames) < _MIN_SAMPLE_ROWS:
        raise ValueError(f"A sample needs at least {_MIN_SAMPLE_ROWS} rows to show when rows leave.")

    def run(inputs: Samples = samples, **options: Any) -> Observation:
        seen = observe(component, inputs, **options)
        if read_back is not None:
            seen.outputs["what it wrote"] = read_back()
        return seen

    whole = run()
    variants = {f"in batches of {rows}": run(batch_rows=rows) for rows in _BATCH_ROWS}
    if component.holds_rows:
        variants["with next to no memory"] = run(memory_limit=64)
    for variant, seen in variants.items():
        for port, expected in whole.outputs.items():
            fault = f"{component} gives other rows {variant}, on {port!r}"
            require_same(seen.outputs[port], expected, fault, check_row_order=ordered)

    observed = _observed_class(component, samples, variants["in batches of 1"], run)
    if component.blocking is not observed:
        raise AssertionError(
            f"{component} declares that it is {component.blocking.value}, but on this sample it is {observed.value}."
        )
    if component.synchronous != (observed is Blocking.NON):
        raise AssertionError(f"{component} is {observed.value}, so synchronous must be {observed is Blocking.NON}.")

    check_empty_inputs(component, samples, whole, run)
    if not isinstance(component, Destination):
        check_column_use(component, samples, whole, run)
        check_partitions(component, samples, whole)


def _observed_class(
    component: Component, samples: Samples, row_by_row: Observation, run: Callable[[Samples], Observation]
) -> Blocking:
    if isinstance(component, Source):
        return Blocking.SEMI
    if isinstance(component, Destination):
        return Blocking.NON
    if not any(frame.height for frame in row_by_row.outputs.values()):
        raise ValueError(f"{component} gives no rows for this sample, so it shows nothing.")
    if not row_by_row.rows_before_end:
        return Blocking.FULL
    if row_by_row.out_of_step or component.wait_for or len(samples.get(INPUT, [])) != 1:
        return Blocking.SEMI
    if component.blocking is Blocking.NON:
        return Blocking.NON
    # In step with its input, it may still call itself semi-blocking if a row's fate depends on earlier rows.
    twice = run({**samples, INPUT: [pl.concat(samples[INPUT] * 2)]})
    independent = all(twice.outputs[port].height == 2 * once.height for port, once in row_by_row.outputs.items())
    return Blocking.NON if independent else Blocking.SEMI
