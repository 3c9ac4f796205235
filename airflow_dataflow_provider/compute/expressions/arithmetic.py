"""Expressions in which no integer wraps and no decimal product is rounded.

Only the operands of arithmetic are cast, so a column that is copied or compared keeps its type and its speed.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

import polars as pl

from airflow_dataflow_provider.compute.expressions import tree
from airflow_dataflow_provider.compute.expressions.decimals import rewrite_decimals
from airflow_dataflow_provider.compute.expressions.integers import Integers
from airflow_dataflow_provider.compute.expressions.magnitudes import LARGEST, Risks
from airflow_dataflow_provider.compute.expressions.operations import (
    DIVIDING,
    MENTIONS_ARITHMETIC,
    Operation,
    operands_of,
)
from airflow_dataflow_provider.compute.expressions.times import rewrite_times
from airflow_dataflow_provider.compute.expressions.tree import Columns
from airflow_dataflow_provider.compute.expressions.untyped import with_types
from airflow_dataflow_provider.engine import DataflowError, InvalidFlow

_MAX_DEPTH = 200
_SURELY_SHALLOW_BYTES = 1000
_OVERFLOW = re.compile(
    r"conversion from (`(i128|decimal\[38,0\])` to `[iu](64|128)`|`(f64|u128)` to `i128`)"
    r"|conversion from `[iu]128` to `decimal\[38,0\]`|overflow in decimal .* Decimal\(38, 0\)"
)


class Exact:
    """An expression of one column, with exact arithmetic. Run it on the input as it is.

    Checking each result takes 128-bit work, at several times the cost. So `on` looks at how large a batch's values
    are, and leaves the checks out where they could not fail.
    """

    def __init__(self, expr: pl.Expr, schema: Columns) -> None:
        expr = with_types(expr, schema)
        self._unchecked, self._risks = _rewritten(expr, schema, checked=False)
        self._with_checks = lambda: _rewritten(expr, schema, checked=True)[0]

    def then(self, step: Callable[[pl.Expr], pl.Expr]) -> Exact:
        """With a last step that does no arithmetic, such as an alias."""
        longer = Exact.__new__(Exact)
        longer._unchecked, longer._risks = step(self._unchecked), self._risks
        longer._with_checks = lambda: step(self.checked)
        return longer

    @functools.cached_property
    def checked(self) -> pl.Expr:
        """The form that is right for any rows: for a lazy query."""
        return self._with_checks() if self._risks.steps else self._unchecked

    def on(self, batch: pl.DataFrame) -> pl.Expr:
        """The quickest form that is right for these rows, or any of them."""
        return self._unchecked if self._risks.are_absent(batch) else self.checked


def explained(error: Exception) -> Exception:
    """What Polars raised, in plain words if it was one of the checks that failed."""
    if not _OVERFLOW.search(str(error)):
        return error
    return DataflowError(
        "a result does not fit its integer type. "
        "Cast an operand first: to pl.Decimal(38, 0) for up to 38 digits, or to pl.Float64.",
        str(error).partition("\n")[0],
    )


def _rewritten(expr: pl.Expr, schema: Columns, *, checked: bool) -> tuple[pl.Expr, Risks]:
    integers, serialized = Integers(checked=checked), _serialized(expr)
    if not MENTIONS_ARITHMETIC.search(serialized):
        return expr, integers.risks
    try:
        root, changed = tree.parse(serialized), False
        if len(serialized) > _SURELY_SHALLOW_BYTES and tree.depth(root) > _MAX_DEPTH:
            raise RecursionError
        if b"Selector" in serialized:
            tree.expand_selectors(root, schema)
        for node, typer in tree.bottom_up(root, schema):
            name, slots = operands_of(node)
            # Polars works out the sums and products of written numbers without loss.
            if slots and (name == "Pow" or any(tree.number(holder[key]) is None for holder, key in slots)):
                _rewrite(operation := Operation(node, name, slots, typer), integers)
                changed |= operation.changed
        return tree.to_expr(root) if changed else expr, integers.risks
    except RecursionError:
        raise InvalidFlow(
            f"an expression with arithmetic is nested over {_MAX_DEPTH} levels deep. "
            "Use pl.sum_horizontal for a long sum, or replace_strict or a Lookup for a long chain of conditions."
        ) from None


def _rewrite(operation: Operation, integers: Integers) -> None:
    name, dtypes = operation.name, operation.dtypes
    are_whole = all(type(dtype) in LARGEST for dtype in dtypes)
    if any(dtype.is_decimal() for dtype in dtypes):
        rewrite_decimals(operation)
    elif name in DIVIDING:
        return
    elif name == "Duration" or any(dtype.is_temporal() for dtype in dtypes):
        rewrite_times(operation)
    elif name == "MeanHorizontal":
        if are_whole:
            operation.cast_operands(pl.Float64())
    elif name == "CumSumHorizontal" or any(dtype.is_nested() for dtype in dtypes):
        integers.nested(operation)
    elif are_whole:
        integers.plain(operation)


def _serialized(expr: pl.Expr) -> bytes:
    """Empty for a Python function that cannot be pickled, and has no arithmetic around it."""
    try:
        return expr.meta.serialize()
    except pl.exceptions.PolarsError as error:
        if all(part.meta.is_column() for part in expr.meta.pop()) and str(expr).endswith(".python_udf()"):
            return b""
        raise InvalidFlow(
            f"the Python function in {expr} cannot be pickled, which it takes to keep the arithmetic around it exact. "
            "Apply it to plain columns in a DerivedColumn of its own, or use RowTransformation."
        ) from error
