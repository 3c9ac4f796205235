"""Times in UTC under two of its names, which Polars refuses to compare."""

from __future__ import annotations

import contextlib
import re

import polars as pl

from airflow_dataflow_provider.compute.expressions import tree
from airflow_dataflow_provider.engine import UTC_ALIASES, ColumnError, widened

_ALIAS = re.compile("|".join(map(re.escape, UTC_ALIASES)).encode())
_MIXING = tree.COMPARING | tree.CHOOSING | {"Minus", "IsIn", "Contains", "Clip", "Concat", "AsList"}


def with_one_utc(expr: pl.Expr, schema: tree.Columns) -> pl.Expr:
    """`expr`, with operands in `Etc/UTC` and the like cast to `UTC` where they meet another name for it."""
    with contextlib.suppress(pl.exceptions.PolarsError):  # A function in it cannot be pickled.
        if _ALIAS.search(str(schema).encode() + expr.meta.serialize()):
            return tree.rewrite(expr, schema, _align)
    return expr


def _align(node: tree.Node) -> tree.Node:
    with contextlib.suppress(ColumnError):  # An operand stands for columns of several types.
        if node.op in _MIXING and len({_zone(each.dtype) for each in node.operands} - {None}) > 1:
            return node.with_inputs(*map(_in_utc, node.operands))
    return node


def _zone(dtype: object) -> str | None:
    return _zone(dtype.inner) if isinstance(dtype, pl.List) else getattr(dtype, "time_zone", None)


def _in_utc(node: tree.Node) -> tree.Node:
    return node.cast(widened(node.dtype)) if _zone(node.dtype) in UTC_ALIASES else node
