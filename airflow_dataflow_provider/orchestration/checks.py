"""Refuses an `emits=` or `deferrable=` that the flow could not honour."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_dataflow_provider.engine import Component, Destination, Graph, InvalidFlow
from airflow_dataflow_provider.orchestration.signals.wait_graph import WAITS_KEY, upstream_signals


def name_emitters(graph: Graph, emits: Mapping[str, Component | str]) -> dict[str, str]:
    """The name of the component for each key."""
    names = {}
    for key, named in emits.items():
        step = next((step for step in graph if named in (step.origin, step.name)), None)
        if step is None:
            known = ", ".join(step.name for step in graph)
            raise InvalidFlow(f"emits names {named}, which is not in the flow. It has: {known}.")
        if key in ("return_value", WAITS_KEY):
            raise InvalidFlow(f"The task pushes the XCom {key!r} itself. Give emits another key.")
        if isinstance(step.component, Destination) and step.component.holds_back:
            raise InvalidFlow(
                f"emits names {step.name}, whose rows are not published until the whole flow has succeeded. "
                'Give it publish="early", or have the other task wait for a TaskSignal.'
            )
        names[key] = step.name
    return names


def check_deferrable(graph: Graph, emitters: Mapping[str, str]) -> None:
    """Deferring delays the whole flow. Refuse it if a destination or an emitted XCom would not have waited."""
    ahead = upstream_signals(graph)
    signals = list(dict.fromkeys(signal for each in ahead.values() for signal in each))
    for step in graph:
        passed_by = [signal for signal in signals if signal not in ahead[step]]
        is_destination = isinstance(step.component, Destination)
        seen_early = step.name in emitters.values() or getattr(step.component, "publish", None) == "early"
        if passed_by and (seen_early or (is_destination and not ahead[step])):
            raise InvalidFlow(
                f"deferrable=True holds back the whole flow, but {step.name} is not behind the wait for "
                f"{passed_by[0]}. Move the wait ahead of it (a source takes wait_for=), or drop deferrable=True."
            )
