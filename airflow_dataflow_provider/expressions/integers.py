"""Rewrites arithmetic on whole numbers so that it cannot wrap."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.expressions import magnitudes, tree
from airflow_dataflow_provider.expressions.magnitudes import LARGEST, MOST_ROWS, Risks, Term
from airflow_dataflow_provider.expressions.operations import Operation, operands_of
from airflow_dataflow_provider.expressions.tree import Node, become, cast

_INT64, _INT128 = pl.Int64(), pl.Int128()
_SUBTRACTING = ("Minus", "Negate", "Diff")
_FLOAT_MARGIN = 1.000001


class _Value(NamedTuple):
    """What is known of an operand before any row is."""

    largest: float
    measured_as: Term | None = None


class Integers:
    """Visits one expression from the bottom up. Unless `checked`, the result is right only where `risks` are absent."""

    def __init__(self, *, checked: bool) -> None:
        self.risks = Risks()
        self._checked = checked
        self._values: dict[int, _Value] = {}

    def plain(self, operation: Operation) -> None:
        name, node = operation.name, operation.node
        if name in magnitudes.SUMS and operation.dtypes[0] == pl.Boolean:
            return
        result = _result_type(operation)
        values = [self._value(*each, operation) for each in zip(operation.operands, operation.dtypes, strict=True)]
        largest = magnitudes.of_result(name, [value.largest for value in values], MOST_ROWS)
        count = 1 if name == "Pow" else len(values)
        if largest <= LARGEST[type(result)] and result != _INT128:
            self._values[id(node)] = _Value(largest)
            operation.cast_operands(result, count)
            return
        self._values[id(node)] = _Value(min(largest, magnitudes.of_type(result)), id(node))
        if self._checked:
            if name == "Negate":  # Polars has none for Int128.
                become(node, tree.times(operation.operands[0], -1))
                operation.slots = [(node["BinaryExpr"], "left")]
            operation.cast_operands(_INT128, count)
            if largest > LARGEST[pl.Int128]:
                _guard(operation, count)
        else:
            self._note_risk(operation, values)
            for place in range(count):
                while inner := _before_widening(operation.operands[place], operation.dtypes[place], operation):
                    operation.replace_operand(place, *inner)
            operation.cast_operands(_INT64, count)
        if result != (_INT128 if self._checked else _INT64):
            operation.cast_result(result)

    def nested(self, operation: Operation) -> None:
        """Lists, arrays and structs are not measured, but always checked."""
        _widen_operands(operation, _INT64)
        result = operation.typer(operation.node)
        if _widened(result, _INT128) != result:
            _widen_operands(operation, _INT128)
            operation.cast_result(result)

    def temporal(self, operation: Operation) -> None:
        """Times and durations are 64-bit counts too. Only in nanoseconds can two real ones add up to too much."""
        result = operation.typer(operation.node)
        unit = getattr(result, "time_unit", None)
        if unit is None or (unit != "ns" and operation.name in ("Plus", *_SUBTRACTING)):
            return
        if all(dtype.is_integer() or getattr(dtype, "time_unit", None) == unit for dtype in operation.dtypes):
            operation.cast_operands(_INT64)
            Integers(checked=True).plain(operation)
            operation.cast_result(result)

    def _value(self, operand: Node, dtype: pl.DataType, operation: Operation) -> _Value:
        if known := self._values.get(id(operand)):
            return known
        if (number := tree.number(operand)) is not None:
            return _Value(max(abs(number), 1))
        if inner := _before_widening(operand, dtype, operation):
            return self._value(*inner, operation)
        is_measurable = "Column" in operand and dtype.is_integer()
        return _Value(magnitudes.of_type(dtype), operand["Column"] if is_measurable else None)

    def _note_risk(self, operation: Operation, values: list[_Value]) -> None:
        terms = []
        for value in values:
            terms.append(-len(self.risks.fixed) - 1 if value.measured_as is None else value.measured_as)
            if value.measured_as is None:
                self.risks.fixed[terms[-1]] = value.largest
        self.risks.steps.append((id(operation.node), operation.name, terms))


def _result_type(operation: Operation) -> pl.DataType:
    """Int64, unless an operand that it cannot hold makes Polars choose another."""
    if all(LARGEST[type(dtype)] <= LARGEST[pl.Int64] for dtype in operation.dtypes):
        return _INT64
    if operation.name in _SUBTRACTING:
        return _INT128 if pl.Int128 in operation.dtypes or pl.UInt128 in operation.dtypes else _INT64
    return _widened(operation.typer(operation.node), _INT64)


def _before_widening(node: Node, dtype: pl.DataType, operation: Operation) -> tuple[Node, pl.DataType] | None:
    """What a cast between integers casts, if it can change no value that fits Int64."""
    if "Cast" in node and dtype in (_INT64, _INT128) and tree.number(inner := node["Cast"]["expr"]) is None:
        inner_type = operation.typer(inner)
        return (inner, inner_type) if inner_type.is_integer() else None
    return None


def _guard(operation: Operation, count: int) -> None:
    """Fail where the same work on floats does not fit 128 bits."""
    rough = copy.deepcopy(operation.node, {id(operand): operand for operand in operation.operands})
    for holder, key in operands_of(rough)[1][:count]:
        holder[key] = cast(holder[key], pl.Float64)
    fits = {
        "Function": {"input": [cast(tree.times(rough, _FLOAT_MARGIN), _INT128)], "function": {"Boolean": "IsNotNull"}}
    }
    null = tree.to_node(pl.lit(None))
    become(operation.node, {"Ternary": {"predicate": fits, "truthy": dict(operation.node), "falsy": null}})
    operation.changed = True


def _widen_operands(operation: Operation, least: pl.DataType) -> None:
    for place, dtype in enumerate(operation.dtypes):
        operation.cast_operand(place, _widened(dtype, least))


def _widened(dtype: Any, least: pl.DataType) -> pl.DataType:
    match dtype:
        case pl.List():
            return pl.List(_widened(dtype.inner, least))
        case pl.Array():
            return pl.Array(_widened(dtype.inner, least), dtype.size)
        case pl.Struct():
            return pl.Struct({field.name: _widened(field.dtype, least) for field in dtype.fields})
    return least if dtype.is_integer() and LARGEST[type(dtype)] < LARGEST[type(least)] else dtype
