"""The columns that expressions read."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import polars as pl

from airflow_dataflow_provider.engine import ALL_COLUMNS


def columns_read(exprs: Iterable[pl.Expr], keys: Iterable[str] = ()) -> Collection[str]:
    """The keys and the columns that the expressions name. What a selector picks depends on all the columns."""
    exprs = list(exprs)
    if any(expr.meta.has_multiple_outputs() or "cs." in str(expr) for expr in exprs):
        return ALL_COLUMNS
    return list(dict.fromkeys([*keys, *(name for expr in exprs for name in expr.meta.root_names())]))
