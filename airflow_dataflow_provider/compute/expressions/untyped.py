"""Expressions on columns whose type is not known. Polars refuses most functions of a Null column."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from airflow_dataflow_provider.compute.expressions.tree import DIVIDING, Node, parse

_PLAIN_TYPES = (pl.Int64(), pl.Float64(), pl.String(), pl.Boolean(), pl.Datetime(), pl.Date(), pl.Duration())
_RARE_TYPES = (pl.Binary(), pl.List(pl.Null), pl.List(pl.Int64), pl.List(pl.String))
_NULL_IF_ANY_IS = {"Plus", "Minus", "Multiply", "FloorDivide", "Modulus", "Pow", *DIVIDING}
_MAX_TRIALS = 200


def with_types(expr: pl.Expr, schema: Mapping[str, pl.DataType]) -> pl.Expr:
    """`expr`, with each operand that has no type cast to one that its function takes.

    Such an operand is null, so every type gives the same values. A null whose type would depend on the choice has none.
    """
    names = schema if expr.meta.has_multiple_outputs() else expr.meta.root_names()
    columns = {name: schema[name] for name in names if name in schema}
    if pl.Null not in columns.values():
        return expr
    row = pl.Schema(columns).to_frame().clear(1)
    with contextlib.suppress(RecursionError, pl.exceptions.PolarsError):  # Too deep, or a function cannot be pickled.
        return parse(expr, row.schema).rewrite(lambda node: _typed(node, row)).expr
    return expr


def without_chosen_types(empty: pl.DataFrame, exprs: Mapping[str, pl.Expr], schema: pl.Schema) -> pl.DataFrame:
    """A result with no rows, in which a column has no type if that would depend on an untyped column of the input."""
    untyped = [name for name, dtype in schema.items() if dtype == pl.Null]

    def is_known(expr: pl.Expr) -> bool:
        names = [name for name in expr.meta.root_names() if name in untyped]
        if not names:
            return True
        frames = [schema.to_frame().cast(dict.fromkeys(names, dtype)) for dtype in (pl.Null(), *_PLAIN_TYPES)]
        return len({_dtype(expr, frame) for frame in frames} - {None}) == 1

    return empty.with_columns(pl.Series(name, dtype=pl.Null) for name, expr in exprs.items() if not is_known(expr))


def _typed(node: Node, row: pl.DataFrame) -> Node:
    """Try types for the node's untyped inputs, on a `row` of nulls."""
    inputs = [each for each in node.inputs if each.ops & {"Column", "Selector"}]
    untyped = [each for each in inputs if _dtype(each.expr, row) == pl.Null]
    if not untyped or (dtype := _dtype(node.expr, row)) in (pl.Boolean, pl.String):
        return node
    trials: dict[pl.DataType, Node] = {}
    for count, types in enumerate(itertools.islice(_choices(node.expr, len(untyped)), _MAX_TRIALS)):
        if trials and count > len(_PLAIN_TYPES):
            break
        casts = dict(zip(untyped, map(Node.cast, untyped, types), strict=True))
        trial = node.with_inputs(*(casts.get(each, each) for each in node.inputs))
        if (found := _dtype(trial.expr, row)) is not None:
            trials.setdefault(found, trial)
    if not trials or list(trials) == [dtype]:
        return node
    first, is_constant = next(iter(trials.values())), untyped == inputs and "Len" not in node.ops
    if node.op in _NULL_IF_ANY_IS or (is_constant and row.select(first.expr).to_series().is_null().all()):
        return node if dtype == pl.Null else first if len(trials) == 1 else first.cast(pl.Null())
    # Beside a Null, Polars makes a written number an Int32, and a sum is null where it should be 0.
    return first if dtype in (None, pl.Int32) or (is_constant and dtype == pl.Null) else node


def _choices(expr: pl.Expr, count: int) -> Iterator[Sequence[pl.DataType]]:
    """Types for `count` operands: first the same for all."""
    struct = pl.Struct({expr.meta.output_name(raise_if_undetermined=False) or "": pl.Null})  # For `struct.field`.
    types = (*_PLAIN_TYPES, *_RARE_TYPES, struct)
    return itertools.chain(([dtype] * count for dtype in types), itertools.product(types, repeat=count))


def _dtype(expr: pl.Expr, like: pl.DataFrame) -> pl.DataType | None:
    """None if it cannot run on such columns. Polars checks most types only when it runs, also on no rows."""
    with contextlib.suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return max(like.clear().select(expr).dtypes, key=lambda dtype: dtype != pl.Null, default=None)
    return None
