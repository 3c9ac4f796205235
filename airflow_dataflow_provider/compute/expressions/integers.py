"""Rewrites arithmetic on whole numbers so that it cannot wrap."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.compute.expressions.tree import ADDING, MULTIPLYING, NOT_GROWING, SUMS, Node
from airflow_dataflow_provider.compute.types.nesting import map_leaves
from airflow_dataflow_provider.engine import Rows

MAX_VALUE: dict[type, int] = {
    pl.Boolean: 1,
    **{getattr(pl, f"Int{bits}"): 2 ** (bits - 1) - 1 for bits in (8, 16, 32, 64, 128)},
    **{getattr(pl, f"UInt{bits}"): 2**bits - 1 for bits in (8, 16, 32, 64, 128)},
}
_MAX_INT64 = MAX_VALUE[pl.Int64]
_MAX_ROWS = 2**48
_INT64, _INT128 = pl.Int64(), pl.Int128()
_FLOAT_MARGIN = 1.000001


class _Bound(NamedTuple):
    """What is known of an operand's size before any row is read."""

    magnitude: float
    source: str | Node | None = None
    """Where a batch can give a tighter bound: a column's name, or an earlier step."""
    before_check: float | None = None
    """For a result that is worked out in 128 bits and then cast: its magnitude before that cast."""


class Integers:
    """Rewrites the steps of one expression, inputs first.

    With `checked`, a step that could overflow is worked out in 128 bits and cast back strictly. Without, it stays in
    64 bits, which is right only for a batch that `fits`.
    """

    def __init__(self, *, checked: bool) -> None:
        self.risky_steps: list[tuple[Node, list[_Bound]]] = []
        self._checked = checked
        self._bounds: dict[Node, _Bound] = {}

    def fits(self, rows: Rows) -> dict[str | Node | None, float] | None:
        """The magnitude of each step, if the rows' values are too small for any to leave Int64."""
        known: dict[str | Node | None, float] = {}
        for step, bounds in self.risky_steps:
            for _, source, _ in bounds:
                if isinstance(source, str):
                    if source not in rows.magnitudes:
                        rows.magnitudes[source] = _measure(rows.column(source))
                    known[source] = rows.magnitudes[source]
            known[step] = _magnitude(step.op, [known.get(each.source, each.magnitude) for each in bounds], rows.height)
            if known[step] > _MAX_INT64:
                return None
        return known

    def magnitude_of(self, result: Node, known: dict[str | Node | None, float]) -> float | None:
        """For a node that `rewrite` gave, by what `fits` found."""
        bound = self._bounds.get(result)
        return bound and known.get(bound.source, bound.magnitude)

    def rewrite(self, node: Node) -> Node:
        if node.op in SUMS and node.inputs[0].dtype == pl.Boolean:
            return node
        dtype, bounds = _result_type(node), [self._bound(each) for each in node.operands]
        magnitude = _magnitude(node.op, [each.magnitude for each in bounds], _MAX_ROWS)
        if magnitude <= MAX_VALUE[type(dtype)] and dtype != _INT128:
            result, bound = cast_operands(node, dtype), _Bound(magnitude)
        elif self._checked:
            result, before_check = _in_128_bits(node, bounds, magnitude)
            result, bound = (
                result.cast(dtype),
                _Bound(min(before_check or magnitude, _limit(dtype)), None, before_check),
            )
        else:
            self.risky_steps.append((node, bounds))
            result = cast_operands(node.with_inputs(*map(_before_widening, _alike(node))), _INT64)
            result = result if dtype == _INT64 else result.cast(dtype)
            bound = _Bound(min(magnitude, _limit(dtype)), node)
        self._bounds[result] = bound
        return result

    def _bound(self, node: Node) -> _Bound:
        if known := self._bounds.get(node):
            return known
        if node.op == "Int":
            return _Bound(max(abs(node.value), 1))
        if node.op == "Filter" or _is_widening(node):
            return self._bound(node.inputs[0])._replace(before_check=None)
        if node.op == "Cast" and node.dtype == _INT64 and hasattr(node.inputs[0].dtype, "time_unit"):
            return self._bound(node.inputs[0])  # A time is a count of its unit.
        if node.ops <= {"Literal", "Alias"} and node.dtype != pl.Boolean:
            return _Bound(_measure(pl.select(node.expr).to_series()))
        return _Bound(_limit(node.dtype), node.value if node.op == "Column" and node.dtype != pl.Boolean else None)


def rewrite_nested(node: Node) -> Node:
    """The values in lists, arrays and structs are not measured, but always checked."""
    if node.op == "Sum" and node.dtype == pl.Duration:
        return rewrite_nested(node.with_inputs(node.inputs[0].cast(pl.List(_INT64)))).cast(node.dtype)
    node = _widen_operands(node, _INT64)
    return node if _widened(node.dtype, _INT128) == node.dtype else _widen_operands(node, _INT128).cast(node.dtype)


def cast_operands(node: Node, dtype: pl.DataType) -> Node:
    # A number without a type takes that of the other operand, unless it is the base of a power.
    is_untyped = node.op == "Pow" and node.inputs[0].op in ("Int", "Float")
    return node.with_inputs(*(each.cast(dtype) if each.dtype != dtype or is_untyped else each for each in _alike(node)))


def guarded(node: Node, trial: pl.Expr) -> Node:
    """Work out `trial` first, which must fail where `node` would wrap, and be null only where `node` is."""
    return node.like(pl.when(trial.is_not_null()).then(node.expr).otherwise(None))


def _in_128_bits(node: Node, bounds: list[_Bound], magnitude: float) -> tuple[Node, float | None]:
    """The step, and its magnitude unless that can outgrow 128 bits as well."""
    # An operand's own check can wait for this one's, which keeps a long sum shallow and quick.
    operands = _alike(node)
    wide = [each.before_check or each.magnitude for each in bounds[: len(operands)]]
    wide += [each.magnitude for each in bounds[len(operands) :]]
    if (deferred := _magnitude(node.op, wide, _MAX_ROWS)) <= MAX_VALUE[pl.Int128]:
        magnitude = deferred
        unchecked = (
            each.inputs[0] if bound.before_check else each for each, bound in zip(operands, bounds, strict=False)
        )
        node = node.with_inputs(*unchecked)
    fits = magnitude <= MAX_VALUE[pl.Int128]
    if not fits and node.op in ("Plus", "Minus", "Multiply", "Mul"):  # Polars checks decimals itself.
        return cast_operands(node, pl.Decimal(38, 0)), None
    if node.op == "Negate":  # Polars has none for Int128.
        node = node.like(pl.col("x") * pl.lit(-1, pl.Int128)).with_inputs(*node.inputs)
    node = cast_operands(node, _INT128)
    if fits:
        return node, magnitude
    return guarded(node, (cast_operands(node, pl.Float64()).expr * _FLOAT_MARGIN).cast(_INT128)), None


def _alike(node: Node) -> list[Node]:
    """The operands that have the type of the result."""
    return node.inputs[:1] if node.op == "Pow" else node.operands


def _result_type(node: Node) -> pl.DataType:
    """Int64, unless an operand that it cannot hold makes Polars choose another."""
    dtypes = [each.dtype for each in node.operands]
    if all(MAX_VALUE[type(dtype)] <= MAX_VALUE[pl.Int64] for dtype in dtypes):
        return _INT64
    if node.op in ("Minus", "Negate", "Diff"):
        return _INT128 if pl.Int128 in dtypes or pl.UInt128 in dtypes else _INT64
    return _widened(node.dtype, _INT64)


def _magnitude(op: str, operands: list[float], rows: int) -> float:
    """The most that a result can be, from the magnitudes of its operands, each at least 1."""
    if op in ADDING:
        return sum(operands)
    if op in MULTIPLYING:
        return math.prod(operands)
    if op in NOT_GROWING:
        return max(operands)
    if op in SUMS or op == "Diff":
        return operands[0] * (2 if op == "Diff" else max(rows, 1))
    return operands[0] ** operands[1] if op == "Pow" and operands[1] < 128 else math.inf


def _limit(dtype: pl.DataType) -> int:
    return 2**63 if dtype.is_temporal() else MAX_VALUE[type(dtype)] + dtype.is_signed_integer()


def _measure(column: pl.Series) -> int:
    values: Any = column if column.dtype.is_integer() else column.alias("").to_physical()
    bits = values.bitwise_or() or 1  # One quick pass, where the least and the greatest take two.
    return bits if bits > 0 else max(-values.min(), values.max())


def _is_widening(node: Node) -> bool:
    """Whether it is a cast between integers that can change no value that fits Int64."""
    is_cast = node.op == "Cast" and node.dtype in (_INT64, _INT128)
    return is_cast and node.inputs[0].op != "Int" and node.inputs[0].dtype.is_integer()


def _before_widening(node: Node) -> Node:
    return _before_widening(node.inputs[0]) if _is_widening(node) else node


def _widen_operands(node: Node, least: pl.DataType) -> Node:
    widened = ((each, _widened(each.dtype, least)) for each in node.operands)
    return node.with_inputs(*(each if each.dtype == dtype else each.cast(dtype) for each, dtype in widened))


def _widened(dtype: Any, least: pl.DataType) -> pl.DataType:
    most = MAX_VALUE[type(least)]
    return map_leaves(lambda each: least if each.is_integer() and MAX_VALUE[type(each)] < most else each, dtype)
