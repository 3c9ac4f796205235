"""Rewrites arithmetic on whole numbers so that it cannot wrap."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.compute.expressions import magnitudes, tree
from airflow_dataflow_provider.compute.expressions.magnitudes import LARGEST, MOST_ROWS, Risks, Term
from airflow_dataflow_provider.compute.expressions.operations import Operation, operands_of
from airflow_dataflow_provider.compute.expressions.tree import Node, become, cast

_INT64, _INT128 = pl.Int64(), pl.Int128()
_SUBTRACTING = ("Minus", "Negate", "Diff")
_CHECKED_IN_DECIMALS = ("Plus", "Minus", "Multiply", "Mul")
_FLOAT_MARGIN = 1.000001


class _Value(NamedTuple):
    """What is known of an operand before any row is."""

    largest: float
    measured_as: Term | None = None
    before_check: float | None = None
    """For a result that is worked out in 128 bits and then cast: its magnitude ahead of that cast."""


class Integers:
    """Visits one expression from the bottom up. Unless `checked`, the result is right only where `risks` are absent."""

    def __init__(self, *, checked: bool) -> None:
        self.risks = Risks()
        self._checked = checked
        self._values: dict[int, _Value] = {}

    def plain(self, operation: Operation) -> None:
        if operation.name in magnitudes.SUMS and operation.dtypes[0] == pl.Boolean:
            return
        result, place = _result_type(operation), id(operation.node)
        values = [self._value(*each, operation) for each in zip(operation.operands, operation.dtypes, strict=True)]
        largest = magnitudes.of_result(operation.name, [value.largest for value in values], MOST_ROWS)
        if largest <= LARGEST[type(result)] and result != _INT128:
            self._values[place] = _Value(largest)
            operation.cast_operands(result, operation.alike)
            return
        if self._checked:
            before_check = _in_128_bits(operation, values, largest)
        else:
            before_check = None
            self._in_64_bits(operation, values)
        if self._checked or result != _INT64:
            operation.cast_result(result)
        self._values[place] = _Value(min(before_check or largest, magnitudes.of_type(result)), place, before_check)

    def nested(self, operation: Operation) -> None:
        """Lists, arrays and structs are not measured, but always checked."""
        _widen_operands(operation, _INT64)
        result = operation.typer(operation.node)
        if _widened(result, _INT128) != result:
            _widen_operands(operation, _INT128)
            operation.cast_result(result)

    def _value(self, operand: Node, dtype: pl.DataType, operation: Operation) -> _Value:
        if known := self._values.get(id(operand)):
            return known
        if (number := tree.number(operand)) is not None:
            return _Value(max(abs(number), 1))
        if "Filter" in operand:
            return self._value(operand["Filter"]["input"], dtype, operation)._replace(before_check=None)
        if inner := _before_widening(operand, dtype, operation):
            return self._value(*inner, operation)._replace(before_check=None)
        is_measurable = "Column" in operand and dtype.is_integer()
        return _Value(magnitudes.of_type(dtype), operand["Column"] if is_measurable else None)

    def _in_64_bits(self, operation: Operation, values: list[_Value]) -> None:
        operands = [(value.measured_as, value.largest) for value in values]
        self.risks.steps.append((id(operation.node), operation.name, operands))
        for place in range(operation.alike):
            while inner := _before_widening(operation.operands[place], operation.dtypes[place], operation):
                operation.replace_operand(place, *inner)
        operation.cast_operands(_INT64, operation.alike)


def _in_128_bits(operation: Operation, values: list[_Value], largest: float) -> float | None:
    """Returns the largest result, unless that can outgrow 128 bits as well."""
    name, alike = operation.name, operation.alike
    # An operand's own check can wait for this one's, which keeps a long sum shallow and quick.
    wide = [value.before_check or value.largest for value in values[:alike]] + [each.largest for each in values[alike:]]
    if (unchecked := magnitudes.of_result(name, wide, MOST_ROWS)) <= LARGEST[pl.Int128]:
        largest = unchecked
        for place in range(alike):
            if values[place].before_check:
                operation.replace_operand(place, operation.operands[place]["Cast"]["expr"], _INT128)
    if largest > LARGEST[pl.Int128] and name in _CHECKED_IN_DECIMALS:
        operation.cast_operands(pl.Decimal(38, 0))
        return None
    if name == "Negate":  # Polars has none for Int128.
        become(operation.node, tree.times(operation.operands[0], -1))
        operation.slots = [(operation.node["BinaryExpr"], "left")]
    operation.cast_operands(_INT128, alike)
    if largest <= LARGEST[pl.Int128]:
        return largest
    _guard(operation)
    return None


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


def _guard(operation: Operation) -> None:
    """Fail where the same work on floats does not fit 128 bits."""
    rough = copy.deepcopy(operation.node, {id(operand): operand for operand in operation.operands})
    for holder, key in operands_of(rough)[1][: operation.alike]:
        holder[key] = cast(holder[key], pl.Float64)
    operation.require(cast(tree.times(rough, _FLOAT_MARGIN), _INT128))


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
