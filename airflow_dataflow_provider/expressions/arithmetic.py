from __future__ import annotations

import polars as pl


def exact(expr: pl.Expr, schema: pl.Schema) -> pl.Expr:
    return expr
