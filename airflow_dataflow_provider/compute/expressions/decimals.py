"""Rewrites arithmetic on decimals so that no product is rounded. Polars itself fails where one overflows."""

from __future__ import annotations

from decimal import Decimal

import polars as pl

from airflow_dataflow_provider.compute.expressions import tree
from airflow_dataflow_provider.compute.expressions.magnitudes import MULTIPLYING, PRODUCTS
from airflow_dataflow_provider.compute.expressions.operations import DIVIDING, Operation
from airflow_dataflow_provider.compute.expressions.tree import Node
from airflow_dataflow_provider.engine import ColumnError

_MAX_SCALE = 38
_DIVIDEND_PLACES = 6
"""A quotient gets six places more than its dividend, up to twelve."""
_MAX_LITERAL_PLACES = 10
"""A float with more places than this, such as 1 / 3, was worked out and not written down."""


def rewrite_decimals(operation: Operation) -> None:
    node, name, dtypes = operation.node, operation.name, operation.dtypes
    if name in PRODUCTS:
        raise ColumnError("a product over the rows of a decimal column would be rounded. Cast it to pl.Float64.")
    if name == "Pow":
        operation.cast_operands(pl.Float64())
    if "BinaryExpr" not in node and name != "Mul":
        return
    for place, operand in enumerate(operation.operands):
        if (written := _written_decimal(operand)) is not None:
            scale = max(0, -int(written.as_tuple().exponent))
            operation.replace_operand(place, tree.to_node(pl.lit(written)), pl.Decimal(scale=scale))
    if not all(dtype.is_decimal() or dtype.is_integer() for dtype in dtypes):
        return
    if name in MULTIPLYING and (scale := sum(getattr(dtype, "scale", 0) for dtype in dtypes)) > _MAX_SCALE:
        raise ColumnError(
            f"the product {tree.to_expr(node)} needs {scale} decimal places, of at most {_MAX_SCALE}. "
            "Cast a factor to fewer places, or to pl.Float64."
        )
    if name in DIVIDING and getattr(dtypes[0], "scale", 0) < _DIVIDEND_PLACES:
        operation.cast_operand(0, pl.Decimal(_MAX_SCALE, _DIVIDEND_PLACES))
    if name == "Multiply" or name in DIVIDING:
        # Polars' SQL operators add up the scales, where its own round to the larger one.
        function = {"Sql": {"Binary": "Mul" if name == "Multiply" else "Div"}}
        tree.become(node, {"Function": {"input": operation.operands, "function": function}})
        operation.changed = True


def _written_decimal(node: Node) -> Decimal | None:
    """The decimal that a float such as 0.19 was written as."""
    value = tree.number(node)
    if not isinstance(value, float) or not abs(value) < 1e15 or round(value, _MAX_LITERAL_PLACES) != value:
        return None
    return Decimal(repr(value))
