"""A flow as a notebook shows it."""

from __future__ import annotations

import html

from airflow_dataflow_provider.engine import Graph
from airflow_dataflow_provider.ui.page import render_page
from airflow_dataflow_provider.ui.snapshot import describe_graph


def draw(graph: Graph) -> str:
    """A sandboxed frame, so that the page and the notebook cannot touch one another."""
    page = html.escape(render_page({"snapshot": describe_graph(graph)}))
    branches = sum(not step.edges_in for step in graph) + sum(not step.edges_out for step in graph)
    height = min(100 + 60 * branches, 640)
    return (
        f'<iframe title="Dataflow" sandbox="allow-scripts" allow="fullscreen" srcdoc="{page}" '
        f'style="width: 100%; height: {height}px; border: 0"></iframe>'
    )
