"""A flow or a run as the JSON that the page draws: names, states and counts, and never a row's values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from airflow_dataflow_provider.components.destinations.void import VoidDestination
from airflow_dataflow_provider.engine import Destination, Graph, Run, Signal, Source, Step

Snapshot = dict[str, Any]


def describe_graph(graph: Graph) -> Snapshot:
    """Links and waits name components by their place in the list."""
    places = {step.origin: place for place, step in enumerate(graph)}
    return {
        "components": [{"name": step.name, "type": type(step.origin).__name__, "kind": _kind(step)} for step in graph],
        "links": [
            {"from": places[step.origin], "output": edge.output, "to": places[edge.target.origin], "input": edge.input}
            for step in graph
            for edge in step.edges_out
        ],
        "waits": [
            {"from": places[origin], "to": places[step.origin]}
            for step in graph
            for origin in graph.steps
            if any(origin is awaited for awaited in step.awaited)
        ],
    }


def describe_wait(graph: Graph, signals: Iterable[Any], state: str) -> Snapshot:
    """A flow that has not started. The components that its unfired signals hold are in `state`."""
    unfired = {each.name for each in signals if each.status != "fired"}
    snapshot = describe_graph(graph)
    for step, component in zip(graph, snapshot["components"], strict=True):
        if lacks := [str(each) for each in step.awaited if isinstance(each, Signal) and str(each) in unfired]:
            component.update(state=state, lacks=lacks)
    return snapshot


def describe_run(run: Run, ending: Callable[[BaseException], Snapshot]) -> Snapshot:
    """`ending` gives the `state` in which an error leaves the run, and the `error` to show if it is a fault."""
    # Read first, so that the counts of a run which is said to have ended are final.
    ended = run.wait(0)
    snapshot = describe_graph(run.graph)
    for step, component in zip(run.graph, snapshot["components"], strict=True):
        component.update(_progress(run, step))
    counts = [run.counts[step.name] for step in run.graph]
    for link in snapshot["links"]:
        link["rows"] = counts[link["from"]].outputs.get(link["output"], 0)
    if not ended:
        return snapshot | {"state": "running"}
    snapshot["seconds"] = round(run.counts.seconds, 3)
    try:
        run.result()
    except Exception as error:
        snapshot |= ending(error)
        for component in snapshot["components"]:
            if component["state"] == "failed" and "error" not in snapshot:
                component["state"] = snapshot["state"]
        return snapshot
    return snapshot | {"state": "done"}


def _kind(step: Step) -> str:
    if isinstance(step.component, Source):
        return "source"
    return "destination" if isinstance(step.component, Destination) else step.component.blocking.value


def _progress(run: Run, step: Step) -> Snapshot:
    counts = run.counts[step.name]
    progress: Snapshot = {
        "state": counts.state,
        "seconds": round(run.nodes[step.origin].seconds, 3),
        "rows_in": counts.rows_in,
        "rows_out": counts.rows_out,
        "rejected": counts.rows_rejected,
        "spilled": counts.spilled_bytes,
    }
    if counts.waiting_for:
        progress["lacks"] = list(counts.waiting_for)
    if counts.rejected_by:
        progress["rejected_by"] = counts.rejected_by.most_common()
    if counts.publishes:
        progress["published"] = counts.published
    if counts.already_published:
        progress["already_published"] = True
    if isinstance(step.component, VoidDestination):
        progress["discards"] = True
    return progress
