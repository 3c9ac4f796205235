"""A flow as text."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_dataflow_provider.engine.model.component import INPUT, OUTPUT
from airflow_dataflow_provider.engine.model.contracts import Destination, Source
from airflow_dataflow_provider.engine.model.graph import Edge, Graph, Step, name_awaited
from airflow_dataflow_provider.engine.model.plan import Plan

_PUBLISHES = {
    "end": "publishes when the flow succeeds",
    "early": "publishes when it completes",
    "always": "publishes even if the flow fails",
}


def explain(graph: Graph, plan: Plan) -> str:
    """A line for each component, in columns, and under it a line for each of its links."""
    name_width = max(len(step.name) for step in graph)
    type_width = max(len(type(step.component).__name__) for step in graph)
    lines = []
    for step in graph:
        traits = "; ".join([*_traits(step, graph), *_savings(step, plan)])
        lines.append(f"{step.name:<{name_width}}  {type(step.component).__name__:<{type_width}}  {traits}")
        for place, edge in enumerate(step.edges_out, 1):
            branch = "└" if place == len(step.edges_out) else "├"
            output = "" if edge.output == OUTPUT else f" {edge.output} ─"
            target = edge.target.name + ("" if edge.input == INPUT else f".{edge.input}")
            spills = " (may spill)" if edge.input in edge.target.spilling_inputs else ""
            lines.append(f"  {branch}─{output}> {target}{spills}{_pruned(edge, plan)}")
    return "\n".join(lines)


def _traits(step: Step, graph: Graph) -> Iterator[str]:
    component = step.component
    if isinstance(component, Source):
        yield "source"
    elif isinstance(component, Destination):
        yield _PUBLISHES[component.publish] if component.transactional else "destination"
    else:
        yield component.blocking.value
    if step.awaited:
        yield f"waits for {', '.join(name_awaited(step.awaited, graph))}"
    if component.holds_rows:
        yield "spills past its share of memory"


def _savings(step: Step, plan: Plan) -> Iterator[str]:
    component = step.component
    if isinstance(component, Source) and component.prunes_columns and plan.used_of_output(step) is not None:
        yield "reads only the columns in use"
    if step in plan.filters:
        yield f"may skip the rows that {plan.filters[step].name} drops"
    if step in plan.chains:
        names = [each.name for each in plan.chains[step][1:]]
        yield f"fused with {', '.join(names if len(names) < 4 else [names[0], '...', names[-1]])}"
    if step in plan.limits:
        yield f"keeps only the top {plan.limits[step]:,}"


def _pruned(edge: Edge, plan: Plan) -> str:
    used = plan.columns.get(edge)
    return "" if used is None else f" (columns in use: {', '.join(sorted(used)) or 'none'})"
