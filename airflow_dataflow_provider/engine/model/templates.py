"""Finds Airflow's templates, and refuses them outside a task, where nothing fills them."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from airflow_dataflow_provider.engine.model.errors import InvalidFlow
from airflow_dataflow_provider.engine.model.graph import Graph

_TEMPLATE = re.compile(
    r"\{\{-?\s*(?:[dt]s(?:_nodash\w*)?|logical_date|data_interval_\w+|prev_\w+|run_id|map_index"
    r"|(?:params|var|conn|macros|dag|dag_run|task|ti|task_instance)(?=[.\[]))\b"
)
_ITEMS_SEEN = 1000
_PLACEHOLDER = re.compile(r"<templated\(\) \d+, which a task fills only in a component's own expressions>")
_numbers = itertools.count(1)
_run_values: dict[str, RunValue] = {}


@dataclass(frozen=True, eq=False)
class RunValue:
    """A value that only a run knows: Jinja text or an XComArg, and the type that it should have."""

    template: Any
    dtype: pl.DataType | None

    def placeholder(self) -> pl.Expr:
        """An expression cannot hold a Python object, so this is a column that no input has. Unfilled, it fails."""
        name = f"<templated() {next(_numbers)}, which a task fills only in a component's own expressions>"
        _run_values[name] = self
        return pl.col(name)


def run_values(expr: pl.Expr) -> dict[str, RunValue]:
    """Those in the expression, by the names of their placeholders."""
    return {name: _run_values[name] for name in _PLACEHOLDER.findall(str(expr)) if name in _run_values}


def run_value_fields(owner: object) -> dict[str, list[RunValue]]:
    """The attributes whose expressions hold run values, with those values. No component has to declare them."""
    found = {
        field: [each for item in _items(value) if isinstance(item, pl.Expr) for each in run_values(item).values()]
        for field, value in getattr(owner, "__dict__", {}).items()
    }
    return {field: values for field, values in found.items() if values}


def template_in(text: str) -> str | None:
    """The first template that uses a name from Airflow's context, in short. Other braces are just text."""
    match = _TEMPLATE.search(text)
    return f"{match[0]} ...}}}}" if match else None


def refuse_templates(graph: Graph) -> None:
    """Checks each templated argument and its items. Anything deeper is row data, which may hold any text."""
    for step in graph:
        found = [(field, "templated(...)") for field in run_value_fields(step.component)]
        for field in step.component.template_fields:
            templates = map(template_in, _texts(getattr(step.component, field)))
            found += [(field, f"the template {template}") for template in templates if template]
        if found:
            field, template = found[0]
            raise InvalidFlow(
                f"{step.name} has {template} in its {field}, which only a task fills. "
                "Give the flow to DataflowOperator, test it with run_flow, or write the value in."
            )


def _texts(value: object) -> Iterator[str]:
    for item in _items(value):
        if isinstance(item, str | os.PathLike):
            yield str(item)
        for field in getattr(type(item), "template_fields", ()):
            yield from _texts(getattr(item, field))


def _items(value: object) -> Iterator[object]:
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else [value]
    return itertools.islice(items, _ITEMS_SEEN)
