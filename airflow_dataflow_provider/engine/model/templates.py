"""Refuses Airflow templates outside a task, where nothing fills them and they would be taken as plain text."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping

from airflow_dataflow_provider.engine.model.errors import InvalidFlow
from airflow_dataflow_provider.engine.model.graph import Graph

_TEMPLATE = re.compile(
    r"\{\{-?\s*(?:[dt]s(?:_nodash\w*)?|logical_date|data_interval_\w+|prev_\w+|run_id|map_index"
    r"|(?:params|var|conn|macros|dag|dag_run|task|ti|task_instance)(?=[.\[]))\b"
)
_ITEMS_SEEN = 1000


def template_in(text: str) -> str | None:
    """The first template that uses a name from Airflow's context, in short. Other braces are just text."""
    match = _TEMPLATE.search(text)
    return f"{match[0]} ...}}}}" if match else None


def refuse_templates(graph: Graph) -> None:
    """Checks each templated argument and its items. Anything deeper is row data, which may hold any text."""
    for step in graph:
        for field in step.component.template_fields:
            value = getattr(step.component, field)
            items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else [value]
            for item in itertools.islice(items, _ITEMS_SEEN):
                if isinstance(item, str | os.PathLike) and (template := template_in(str(item))):
                    raise InvalidFlow(
                        f"{step.name} has the template {template} in its {field}, which only a task fills. "
                        "Give the flow to DataflowOperator, test it with run_flow, or write the value in."
                    )
