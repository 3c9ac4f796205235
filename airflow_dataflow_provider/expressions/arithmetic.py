"""Rewrites an expression so that no narrow integer wraps and no decimal product is rounded.

Only the operands of arithmetic are cast, so a column that is copied or compared keeps its type and its speed.
"""

from __future__ import annotations

import math
import re
from decimal import Decimal
from typing import Any

import polars as pl

from airflow_dataflow_provider.engine import ColumnError, InvalidFlow
from airflow_dataflow_provider.expressions import tree
from airflow_dataflow_provider.expressions.tree import Columns, Node, Typer, become, cast

_Slot = tuple[Any, str | int]
"""Where an operand stands: the dict or list that holds it, and its key there."""

_ADDING = {"Plus", "Minus", "SumHorizontal", "CumSumHorizontal"}
_MULTIPLYING = {"Multiply", "Mul", "Dot"}
_DIVIDING = {"TrueDivide", "RustDivide"}
_WHOLE_QUOTIENT_OR_SIGN = {"FloorDivide", "IntDiv", "Negate", "Abs"}
_ON_ALL_INPUTS = _ADDING | _MULTIPLYING | _DIVIDING | _WHOLE_QUOTIENT_OR_SIGN | {"Pow"}
_RUNNING_PRODUCTS = {"Product", "CumProd"}
_ON_FIRST_INPUT = _RUNNING_PRODUCTS | {"Sum", "SumBy", "CumSum", "Diff"}
_MENTIONS_ARITHMETIC = re.compile("|".join(sorted(_ON_ALL_INPUTS | _ON_FIRST_INPUT)).encode())

_LARGEST_INT64 = 2**63 - 1
_NARROW: dict[type, int] = {
    pl.Int8: 2**7,
    pl.Int16: 2**15,
    pl.Int32: 2**31,
    pl.UInt8: 2**8 - 1,
    pl.UInt16: 2**16 - 1,
    pl.UInt32: 2**32 - 1,
}
"""The largest magnitude in each type."""
_MAX_SCALE = 38
_DIVIDEND_PLACES = 6
"""A quotient gets six places more than its dividend, up to twelve."""
_MAX_LITERAL_PLACES = 10
"""A float with more places than this, such as 1 / 3, was worked out and not written down."""


def exact(expr: pl.Expr, schema: Columns) -> pl.Expr:
    """`expr`, which gives one column, with exact arithmetic. Run it on the input as it is."""
    try:
        serialized = expr.meta.serialize()
    except pl.exceptions.PolarsError as error:
        if all(part.meta.is_column() for part in expr.meta.pop()) and str(expr).endswith(".python_udf()"):
            return expr
        raise InvalidFlow(
            f"the Python function in {expr} cannot be pickled, which it takes to keep the arithmetic around it exact. "
            "Apply it to plain columns in a DerivedColumn of its own, or use RowTransformation."
        ) from error
    if not _MENTIONS_ARITHMETIC.search(serialized):
        return expr
    try:
        root, rewriter = tree.parse(serialized), _Rewriter()
        if b"Selector" in serialized:
            tree.expand_selectors(root, schema)
        for node, typer in tree.bottom_up(root, schema):
            rewriter.visit(node, typer)
        return tree.to_expr(root) if rewriter.changed else expr
    except RecursionError:
        raise InvalidFlow(
            "an expression is nested hundreds of levels deep. "
            "Use pl.sum_horizontal for a long sum, or replace_strict or a Lookup for a long chain of conditions."
        ) from None


class _Rewriter:
    def __init__(self) -> None:
        self.changed = False
        self._largest: dict[int, float] = {}
        """By node: the largest magnitude that widened arithmetic can give there."""

    def visit(self, node: Node, typer: Typer) -> None:
        name, slots = _operation(node)
        if not slots:
            return
        operands = [holder[key] for holder, key in slots]
        if all(tree.number(operand) is not None for operand in operands):
            return
        dtypes = [_literal_dtype(operand) or typer(operand) for operand in operands]
        if any(dtype.is_decimal() for dtype in dtypes):
            self._decimals(node, name, slots, dtypes)
        elif all(dtype.is_integer() or isinstance(dtype, pl.Boolean) for dtype in dtypes):
            self._integers(node, name, slots, dtypes)
        elif any(dtype.is_nested() for dtype in dtypes) and name not in _DIVIDING:
            for slot, dtype in zip(slots, dtypes, strict=True):
                if (wider := _widened(dtype)) != dtype:
                    self._cast([slot], wider)

    def _integers(self, node: Node, name: str, slots: list[_Slot], dtypes: list[pl.DataType]) -> None:
        operands = [holder[key] for holder, key in slots]
        if name in _DIVIDING or pl.Int128 in dtypes or pl.UInt128 in dtypes:
            return
        if name in _RUNNING_PRODUCTS:
            self._guard(node)
        elif name in _ON_FIRST_INPUT:
            if type(dtypes[0]) in _NARROW:
                self._cast(slots, pl.Int64)
            elif "Agg" in node and dtypes[0].is_integer():
                self._checked(node, slots, dtypes[0])
        elif None not in (sizes := list(map(self._size, operands, dtypes))):
            largest = _largest_result(name, sizes)  # type: ignore[arg-type]
            self._largest[id(node)] = min(largest, _LARGEST_INT64)
            if largest <= _LARGEST_INT64 or name == "CumSumHorizontal":
                self._cast(slots, pl.Int64)
            elif name == "Pow":
                self._cast(slots[:1], pl.Int64)
                self._guard(node)
            else:
                self._checked(node, slots, pl.Int64())
        elif name in ("Minus", "Negate") and pl.UInt64 in dtypes:
            self._checked(node, slots, pl.Int64())
        elif name == "Pow" and sizes[0] is not None:
            self._cast(slots[:1], pl.Int64)
            self._guard(node)

    def _size(self, operand: Node, dtype: pl.DataType) -> float | None:
        """The largest magnitude of an operand, unless it was 64 bits wide from the start."""
        if (value := tree.number(operand)) is not None:
            return abs(value)
        return 1 if isinstance(dtype, pl.Boolean) else self._largest.get(id(operand), _NARROW.get(type(dtype)))

    def _decimals(self, node: Node, name: str, slots: list[_Slot], dtypes: list[pl.DataType]) -> None:
        if name in _RUNNING_PRODUCTS:
            raise ColumnError("a product over the rows of a decimal column would be rounded. Cast it to pl.Float64.")
        if name == "Pow":
            self._cast(slots, pl.Float64)
        if "BinaryExpr" not in node and name != "Mul":
            return
        for place, (holder, key) in enumerate(slots):
            if (written := _written_decimal(holder[key])) is not None:
                holder[key] = tree.to_node(pl.lit(written))
                dtypes[place], self.changed = pl.Decimal(scale=max(0, -int(written.as_tuple().exponent))), True
        if not all(dtype.is_decimal() or dtype.is_integer() for dtype in dtypes):
            return
        if name in _MULTIPLYING and (scale := sum(getattr(dtype, "scale", 0) for dtype in dtypes)) > _MAX_SCALE:
            raise ColumnError(
                f"the product {tree.to_expr(node)} needs {scale} decimal places, of at most {_MAX_SCALE}. "
                "Cast a factor to fewer places, or to pl.Float64."
            )
        if name in _DIVIDING and getattr(dtypes[0], "scale", 0) < _DIVIDEND_PLACES:
            self._cast(slots[:1], pl.Decimal(_MAX_SCALE, _DIVIDEND_PLACES))
        if name == "Multiply" or name in _DIVIDING:
            # Polars' SQL operators add up the scales, where its own round to the larger one.
            function = {"Sql": {"Binary": "Mul" if name == "Multiply" else "Div"}}
            become(node, {"Function": {"input": [holder[key] for holder, key in slots], "function": function}})
            self.changed = True

    def _cast(self, slots: list[_Slot], dtype: pl.DataType | type[pl.DataType]) -> None:
        for holder, key in slots:
            holder[key] = cast(holder[key], dtype)
        self.changed = True

    def _checked(self, node: Node, slots: list[_Slot], dtype: pl.DataType) -> None:
        """Work in 128 bits, and fail on a result that does not fit `dtype`."""
        self._cast(slots, pl.Int128)
        become(node, cast(dict(node), dtype))

    def _guard(self, node: Node) -> None:
        """Fail where the same work on floats does not fit 64 bits: for results that can outgrow 128."""
        body = node["Function"]
        first, *others = body["input"]
        rough = cast({"Function": {**body, "input": [cast(first, pl.Float64), *others]}}, pl.Int64)
        fits = {"Function": {"input": [rough], "function": {"Boolean": "IsNotNull"}}}
        become(node, {"Ternary": {"predicate": fits, "truthy": dict(node), "falsy": tree.to_node(pl.lit(None))}})
        self.changed = True


def _operation(node: Node) -> tuple[str, list[_Slot]]:
    """The name of the arithmetic that a node does, and its operands. There are none if it does something else."""
    match node:
        case {"BinaryExpr": {"op": name} as body} if name in _ON_ALL_INPUTS:
            return name, [(body, "left"), (body, "right")]
        case {"Agg": {"Sum": _} as body}:
            return "Sum", [(body, "Sum")]
        case {"Function": {"function": function, "input": inputs}}:
            name = tree.function_name(function)
            count = len(inputs) if name in _ON_ALL_INPUTS else name in _ON_FIRST_INPUT
            return name, [(inputs, place) for place in range(count)]
    return "", []


def _largest_result(name: str, sizes: list[float]) -> float:
    if name in _ADDING:
        return sum(sizes)
    if name in _MULTIPLYING:
        return math.prod(sizes)
    if name == "Pow":
        return sizes[0] ** sizes[1] if sizes[1] < 64 else math.inf
    return sizes[0]


def _literal_dtype(node: Node) -> pl.DataType | None:
    value = tree.number(node)
    if value is None:
        return None
    return pl.Float64() if isinstance(value, float) else pl.Int64() if abs(value) < 2**64 else pl.Int128()


def _written_decimal(node: Node) -> Decimal | None:
    """The decimal that a float such as 0.19 was written as."""
    value = tree.number(node)
    if not isinstance(value, float) or not abs(value) < 1e15 or round(value, _MAX_LITERAL_PLACES) != value:
        return None
    return Decimal(repr(value))


def _widened(dtype: Any) -> pl.DataType:
    match dtype:
        case pl.List():
            return pl.List(_widened(dtype.inner))
        case pl.Array():
            return pl.Array(_widened(dtype.inner), dtype.size)
        case pl.Struct():
            return pl.Struct({field.name: _widened(field.dtype) for field in dtype.fields})
    return pl.Int64() if type(dtype) in _NARROW else dtype
