"""Expressions in which no integer or time wraps, and decimals stay exact.

Only the operands of arithmetic are cast, so a column that is copied or compared keeps its type and its speed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from decimal import Decimal

import polars as pl

from airflow_dataflow_provider.compute.expressions import tree
from airflow_dataflow_provider.compute.expressions.integers import (
    MAX_VALUE,
    Integers,
    cast_operands,
    guarded,
    rewrite_nested,
)
from airflow_dataflow_provider.compute.expressions.tree import Node
from airflow_dataflow_provider.compute.expressions.untyped import with_types
from airflow_dataflow_provider.compute.expressions.zones import with_one_utc
from airflow_dataflow_provider.engine import ColumnError, Rows

_MAX_SCALE = 38
_DIVIDEND_PLACES = 6
"""A quotient gets six places more than its dividend, up to twelve."""
_MAX_CONSTANT_PLACES = 10
_KEEP_DECIMALS = tree.ADDING | tree.CHOOSING | {"Multiply", "Mul", "Negate", "Abs", "Alias"}
_MIX_NUMBERS = _KEEP_DECIMALS | tree.DIVIDING | tree.COMPARING | {"FloorDivide", "TruncDivide", "Modulus"}
_WRITTEN_LIST = {"Literal", "Series", "Implode"}
_UNITS_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}
_SECONDS_PER_DURATION_ARGUMENT = (7 * 86_400, 86_400, 3_600, 60, 1, 1e-3, 1e-6, 1e-9)


class Exact:
    """An expression of one column, with exact arithmetic.

    Checking each result takes 128-bit work, at several times the cost. So `on` looks at how large a batch's values
    are, and leaves the checks out where they could not fail.
    """

    def __init__(self, expr: pl.Expr, schema: tree.Columns, *, is_prepared: bool = False) -> None:
        expr = expr if is_prepared else prepared(expr, schema)
        self._integers, self._schema = Integers(checked=False), schema
        self._root: Node | None = None
        self._unchecked = tree.rewrite(expr, schema, self._rewrite)
        self._with_checks = lambda: tree.rewrite(expr, schema, functools.partial(_exact, Integers(checked=True)))

    def _rewrite(self, node: Node) -> Node:
        self._root = _exact(self._integers, node)  # The root comes last.
        return self._root

    def then(self, step: Callable[[pl.Expr], pl.Expr]) -> Exact:
        """With a last step that does no arithmetic, such as an alias."""
        longer = Exact.__new__(Exact)
        longer._integers, longer._unchecked = self._integers, step(self._unchecked)
        longer._schema, longer._root = self._schema, None
        longer._with_checks = lambda: step(self.checked)
        return longer

    @functools.cached_property
    def checked(self) -> pl.Expr:
        """The form that is right for any rows: for a lazy query."""
        return self._with_checks() if self._integers.risky_steps else self._unchecked

    def on(self, batch: pl.DataFrame) -> pl.Expr:
        """The quickest form that is right for these rows, or any of them."""
        return self.within(_Batch(batch))[0]

    def within(self, rows: Rows) -> tuple[pl.Expr, float | None]:
        """Like `on`, with the magnitude of the result if that is known, which spares the next step measuring it."""
        if (known := self._integers.fits(rows)) is None:
            return self.checked, None
        return self._unchecked, None if self._root is None else self._integers.magnitude_of(self._root, known)

    @functools.cached_property
    def dtype(self) -> pl.DataType:
        return pl.dtype_of(self._unchecked).collect_dtype(self._schema)


class _Batch:
    def __init__(self, batch: pl.DataFrame) -> None:
        self.magnitudes: dict[str, float] = {}
        self.height = batch.height
        self._batch = batch

    def column(self, name: str) -> pl.Series:
        return self._batch.get_column(name)


def prepared(expr: pl.Expr, schema: tree.Columns) -> pl.Expr:
    """`expr` without the mixes of types that Polars refuses."""
    expr = with_one_utc(with_types(expr, schema), schema)
    return tree.rewrite(expr, schema, _in_decimals) if "is_in" in str(expr) else expr


def _exact(integers: Integers, node: Node) -> Node:
    if node.op in _MIX_NUMBERS and "Float" in node.ops and any(map(_is_decimal, node.operands)):
        node = node.with_inputs(*(_as_decimal(each) or each for each in node.operands))
    if node.op not in tree.ARITHMETIC:
        return node
    if node.op != "Pow" and all(each.op in ("Int", "Float") for each in node.operands):
        return node  # Polars works out the sums and products of written numbers without loss.
    dtypes = [each.dtype for each in node.operands]
    are_whole = all(type(dtype) in MAX_VALUE for dtype in dtypes)
    if any(dtype.is_decimal() for dtype in dtypes):
        return _exact_decimals(node)
    if node.op in tree.DIVIDING and not (dtypes[0] == pl.Duration and dtypes[1].is_float()):
        return node
    if node.op == "Duration" or any(dtype.is_temporal() for dtype in dtypes):
        return _exact_times(integers, node)
    if node.op == "MeanHorizontal":
        return cast_operands(node, pl.Float64()) if are_whole else node
    if node.op == "CumSumHorizontal" or any(dtype.is_nested() for dtype in dtypes):
        return rewrite_nested(node)
    return integers.rewrite(node) if are_whole else node


def _is_decimal(node: Node) -> bool:
    try:
        return node.dtype.is_decimal()
    except ColumnError:  # It stands for several fields of a struct.
        return False


def _exact_decimals(node: Node) -> Node:
    """No product is rounded. Polars itself fails where one overflows."""
    if node.op in tree.PRODUCTS:
        raise ColumnError("a product over the rows of a decimal column would be rounded. Cast it to pl.Float64.")
    if node.op == "Pow":
        return node.with_inputs(*(each.cast(pl.Float64()) for each in node.operands))
    dtypes = [each.dtype for each in node.operands]
    if not all(dtype.is_decimal() or dtype.is_integer() for dtype in dtypes):
        return node
    scales = [getattr(dtype, "scale", 0) for dtype in dtypes]
    if node.op in tree.MULTIPLYING and sum(scales) > _MAX_SCALE:
        raise ColumnError(
            f"the product {node.expr} needs {sum(scales)} decimal places, of at most {_MAX_SCALE}. "
            "Cast a factor to fewer places, or to pl.Float64."
        )
    if node.op in tree.DIVIDING and scales[0] < _DIVIDEND_PLACES:
        node = node.with_inputs(node.inputs[0].cast(pl.Decimal(_MAX_SCALE, _DIVIDEND_PLACES)))
    if node.op == "Multiply" or node.op in tree.DIVIDING:
        # Polars' SQL operators add up the scales, where its own round to the larger one.
        return node.like(pl.sql_expr("a * b" if node.op == "Multiply" else "a / b")).with_inputs(*node.inputs)
    return node


def _as_decimal(node: Node) -> Node | None:
    """The node in decimals or integers, if it is a float only because of constants such as 0.19."""
    if node.op == "Float":
        return None if (value := _decimal_of(node.value)) is None else node.like(pl.lit(value))
    if not node.dtype.is_float():
        return node if node.dtype.is_numeric() or node.dtype == pl.Null else None
    operands = [_as_decimal(each) for each in node.operands] if node.op in _KEEP_DECIMALS else [None]
    return None if None in operands else _exact_decimals(node.with_inputs(*filter(None, operands)))


def _in_decimals(node: Node) -> Node:
    """A decimal's `is_in` takes a list of floats as `==` takes each."""
    if node.op != "IsIn" or not node.inputs[1].ops <= _WRITTEN_LIST or not _is_decimal(node.inputs[0]):
        return node
    listed = pl.select(node.inputs[1].expr).to_series()
    floats = listed[0] if listed.dtype == pl.List and len(listed) == 1 else listed
    if floats is None or not floats.dtype.is_float():
        return node
    decimals = [None if value is None else _decimal_of(value) for value in floats]
    if decimals.count(None) > floats.null_count():
        return node.with_inputs(node.inputs[0].cast(pl.Float64()))
    places = max((-int(value.as_tuple().exponent) for value in decimals if value is not None), default=0)
    return node.with_inputs(node.inputs[0], node.like(pl.lit(decimals, pl.List(pl.Decimal(_MAX_SCALE, places)))))


def _decimal_of(value: float) -> Decimal | None:
    """The short decimal that a float stands for, if any. Python makes 0.9299999999999999 of `1 - 0.07`."""
    if abs(value) < 1e15:
        rounding_error = min(max(4 * math.ulp(value), 1e-14), 1e-9)
        for places in range(_MAX_CONSTANT_PLACES + 1):
            if abs((near := round(value, places)) - value) <= rounding_error and bool(near) == bool(value):
                return Decimal(repr(near))
    return None


def _exact_times(integers: Integers, node: Node) -> Node:
    """Times and durations are 64-bit counts of their unit."""
    unit, operands = getattr(node.dtype, "time_unit", None), node.operands
    has_durations = any(each.dtype == pl.Duration for each in operands)
    if unit is None or (unit != "ns" and not has_durations and node.op != "Duration"):
        return node  # Only nanoseconds run out at real dates, in the year 2262.
    if node.op == "Duration":
        parts = zip(operands, _SECONDS_PER_DURATION_ARGUMENT, strict=True)
        seconds = pl.sum_horizontal(part.expr.cast(pl.Float64) * size for part, size in parts)
        return guarded(node, (seconds * _UNITS_PER_SECOND[unit]).cast(pl.Int128).cast(pl.Int64))
    if node.op == "OffsetBy":
        coarse = node.with_inputs(node.like(operands[0].expr.dt.cast_time_unit("us")))
        return guarded(node, coarse.cast(node.dtype).expr)
    is_scaled = node.op == "Multiply" or node.op in tree.DIVIDING
    if is_scaled and any(each.dtype.is_float() for each in operands):  # Polars would give null.
        left, right = (each.expr.to_physical().cast(pl.Float64) for each in operands)
        result = left * right if node.op == "Multiply" else left / pl.when(right != 0).then(right)
        return guarded(node, result.cast(pl.Int128).cast(pl.Int64))
    if node.op == "MeanHorizontal" or any(
        each.dtype.is_float() or each.dtype in (pl.Time, pl.Null) for each in operands
    ):
        return node
    counts = cast_operands(node.with_inputs(*(_in_unit(each, unit) for each in operands)), pl.Int64())
    return integers.rewrite(counts).cast(node.dtype)


def _in_unit(node: Node, unit: pl._typing.TimeUnit) -> Node:
    if node.dtype.is_integer() or getattr(node.dtype, "time_unit", None) == unit:
        return node
    zone = getattr(node.dtype, "time_zone", None)
    return node.cast(pl.Duration(unit) if node.dtype == pl.Duration else pl.Datetime(unit, zone))
