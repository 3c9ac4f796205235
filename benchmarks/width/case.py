from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_dataflow_provider import MemorySource


@dataclass
class Case:
    link: Callable[[], Any]
    """Links a flow, and returns its last component or port."""
    by_hand: Callable[[], Any]
    """The same work. A lazy frame is timed on both of Polars' engines, and the faster counts."""
    ordered: bool = True
    sql: str | None = None
    """For a component that spills: the same work for DuckDB, over the attributes of `Tables` that `reads` names."""
    reads: Sequence[str] = ("rows",)
    in_python: bool = False
    """It handles each row in Python, so the largest shape is left out."""


def chain(data, *components):
    last = MemorySource(data)
    for component in components:
        last = last >> component
    return last


def both_sides(left, right, component):
    MemorySource(left) >> component.left
    MemorySource(right) >> component.right
    return component
