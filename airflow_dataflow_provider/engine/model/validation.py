"""Refuses a flow that could not finish, or would lose rows, before it starts."""

from __future__ import annotations

import graphlib
import itertools
from collections.abc import Iterator

from airflow_dataflow_provider.engine.model.component import ERRORS, INPUT, OUTPUT, Component
from airflow_dataflow_provider.engine.model.contracts import Awaited, Destination, awaited_list
from airflow_dataflow_provider.engine.model.errors import InvalidFlow
from airflow_dataflow_provider.engine.model.graph import Graph, Step, connected, reachable, upstream

_AWAITABLE = (Component, *(getattr(kind, "__origin__", kind) for kind in Awaited.__args__))


def validate(graph: Graph) -> None:
    _check_cycles(graph)
    for step in graph:
        _check_ports(step)
        for awaited in step.awaited:
            if not isinstance(awaited, _AWAITABLE):
                raise InvalidFlow(
                    f"{step.name} cannot wait for a {type(awaited).__name__}. "
                    "Name a component, a concurrent.futures.Future, a threading.Event, or a signal: "
                    "TaskSignal(task), XComSignal(task), SensorSignal(SensorClass) or ExternalSignal(inbox)."
                )
            if isinstance(awaited, Component) and awaited in graph.steps:
                _check_visible(graph, step, graph.steps[awaited])


def refuse_other_flows(graph: Graph) -> None:
    for step in graph:
        for awaited in step.awaited:
            if isinstance(awaited, Component) and awaited not in graph.steps:
                raise InvalidFlow(
                    f"{step.name} waits for {awaited}, which is not in this flow, and a task runs no other. "
                    "Pass it to the same Dataflow(...), or have its task emit it (emits=) and wait for an XComSignal."
                )


def _check_ports(step: Step) -> None:
    component = step.component
    if component.may_stand_alone and not step.edges_in and not step.edges_out:
        return
    linked_outputs = {edge.output for edge in step.edges_out}
    for port in component.inputs:
        if all(edge.input != port for edge in step.edges_in):
            label = step.name if port == INPUT else f"{step.name}.{port}"
            raise InvalidFlow(f"Nothing is linked into {label}. Link a source to it with >>.")
    for port in component.outputs:
        if port not in linked_outputs:
            label = "The output" if port == OUTPUT else f"The output {port!r}"
            raise InvalidFlow(
                f"{label} of {step.name} is not linked, so its rows would be lost. "
                "Link it to a destination, or to VoidDestination() to discard them."
            )
    if (component.max_errors or component.max_error_rate) and ERRORS not in linked_outputs:
        fix = "Link its .errors to a destination, or to VoidDestination() to discard them."
        raise InvalidFlow(
            f"{step.name} allows errors, but the rejected rows have nowhere to go. {fix}"
            if component.rejects
            else f"{step.name} rejects no rows: remove max_errors= and max_error_rate=."
        )


def _check_cycles(graph: Graph) -> None:
    """Follow links and waits, into other flows too, from each component to what must complete before it."""

    def needs(component: Component) -> Iterator[Component]:
        yield from upstream(component)
        step = graph.steps.get(component)
        for awaited in step.awaited if step else awaited_list(component.wait_for):
            if not isinstance(awaited, Component):
                continue
            yield awaited
            if isinstance(awaited, Destination) and awaited.publish != "early":
                its_flow = list(graph.steps) if awaited in graph.steps else connected([awaited])
                if component not in its_flow:  # For another flow, it fires only when its own flow has succeeded.
                    yield from its_flow

    components = sorted(reachable(graph.steps, needs), key=lambda component: component.serial)
    try:
        graphlib.TopologicalSorter({each: list(needs(each)) for each in components}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        path = " -> ".join(graph.name_of(component) for component in cycle)
        waits = [after for before, after in itertools.pairwise(cycle) if before not in upstream(after)]
        if not waits:
            raise InvalidFlow(f"The links form a cycle: {path}. Remove one of them.") from None
        raise InvalidFlow(
            f"{graph.name_of(waits[0])} waits for what cannot complete before it does, in a cycle: {path}. "
            "Wait for something that is not behind this wait."
        ) from None


def _check_visible(graph: Graph, waiter: Step, awaited: Step) -> None:
    """Refuse a wait on a destination whose rows the steps after the wait could not see yet."""
    destination = awaited.component
    if not isinstance(destination, Destination) or not destination.holds_back:
        return
    followers = reachable(
        [waiter.origin], lambda each: [link.target.component for link in each.links_out if link.source.name != ERRORS]
    )
    loads = [load for each in followers if isinstance(load := graph.steps[each].component, Destination)]
    same_transaction = all(
        (load.database, load.publish) == (destination.database, destination.publish) for load in loads
    )
    if destination.database is None or waiter.component.database == destination.database or not same_transaction:
        raise InvalidFlow(
            f"{waiter.name} waits for {awaited.name}, whose rows are not published until the whole flow has succeeded. "
            f'Give {awaited.name} publish="early".'
        )
