"""The nodes of an expression that do arithmetic."""

from __future__ import annotations

import re
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.expressions import tree
from airflow_dataflow_provider.compute.expressions.magnitudes import ADDING, MULTIPLYING, NOT_GROWING, PRODUCTS, SUMS
from airflow_dataflow_provider.compute.expressions.tree import Node, Typer

Slot = tuple[Any, str | int]
"""Where an operand stands: the dict or list that holds it, and its key there."""

DIVIDING = {"TrueDivide", "RustDivide"}
_ON_ALL_INPUTS = ADDING | MULTIPLYING | DIVIDING | NOT_GROWING | {"Pow", "MeanHorizontal", "Duration"}
_ON_FIRST_INPUT = SUMS | PRODUCTS | {"Diff", "OffsetBy"}
MENTIONS_ARITHMETIC = re.compile("|".join(sorted(_ON_ALL_INPUTS | _ON_FIRST_INPUT)).encode())


class Operation:
    """One such node, to be changed where it stands."""

    def __init__(self, node: Node, name: str, slots: list[Slot], typer: Typer) -> None:
        self.node = node
        self.name = name
        self.slots = slots
        self.typer = typer
        self.dtypes = [_literal_dtype(holder[key]) or typer(holder[key]) for holder, key in slots]
        self.alike = 1 if name == "Pow" else len(slots)
        """How many of the operands have the type of the result."""
        self.changed = False

    @property
    def operands(self) -> list[Node]:
        return [holder[key] for holder, key in self.slots]

    def replace_operand(self, place: int, operand: Node, dtype: pl.DataType) -> None:
        holder, key = self.slots[place]
        holder[key], self.dtypes[place], self.changed = operand, dtype, True

    def cast_operand(self, place: int, dtype: pl.DataType) -> None:
        holder, key = self.slots[place]
        # A number without a type takes that of the other operand, but for the base of a power.
        if self.dtypes[place] != dtype or (self.name == "Pow" and tree.number(holder[key]) is not None):
            self.replace_operand(place, tree.cast(holder[key], dtype), dtype)

    def cast_operands(self, dtype: pl.DataType, count: int | None = None) -> None:
        for place in range(count or len(self.slots)):
            self.cast_operand(place, dtype)

    def cast_result(self, dtype: pl.DataType) -> None:
        """Strictly: a value that does not fit is an error."""
        tree.become(self.node, tree.cast(dict(self.node), dtype))
        self.changed = True

    def require(self, trial: Node) -> None:
        """Work out something else first, which fails where this would wrap, and is null only where this is."""
        fits = {"Function": {"input": [trial], "function": {"Boolean": "IsNotNull"}}}
        null = tree.to_node(pl.lit(None))
        tree.become(self.node, {"Ternary": {"predicate": fits, "truthy": dict(self.node), "falsy": null}})
        self.changed = True


def operands_of(node: Node) -> tuple[str, list[Slot]]:
    """The name of the arithmetic that a node does, and its operands. There are none if it does something else."""
    if (body := node.get("BinaryExpr")) and body["op"] in _ON_ALL_INPUTS:
        return body["op"], [(body, "left"), (body, "right")]
    if "Sum" in (body := node.get("Agg", ())):
        return "Sum", [(body, "Sum")]
    if body := node.get("Function"):
        name, inputs = tree.function_name(body["function"]), body["input"]
        count = len(inputs) if name in _ON_ALL_INPUTS else name in _ON_FIRST_INPUT
        return name, [(inputs, place) for place in range(count)]
    return "", []


def _literal_dtype(node: Node) -> pl.DataType | None:
    value = tree.number(node)
    if value is None:
        return None
    if isinstance(value, float):
        return pl.Float64()
    return pl.Int64() if -(2**63) <= value < 2**63 else pl.UInt64() if 0 < value < 2**64 else pl.Int128()
