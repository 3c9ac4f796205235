"""A pivot into a few columns, as one aggregation for each. That spares it grouping twice."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import polars as pl

from airflow_dataflow_provider.compute.expressions import tree
from airflow_dataflow_provider.compute.relational.aggregation.plan import Plan, has_selector

MOST_COLUMNS = 8
"""Each of them takes a pass over all the rows."""

_NULL_OF_NO_ROWS = {"Min", "Max", "Mean", "First", "Last"}
_ZERO_OF_NO_ROWS = {"Sum", "Count"}


def can_be_narrowed(aggregation: pl.Expr, schema: pl.Schema) -> bool:
    """Whether it is a count of rows, or a common aggregation of a value that each row has."""
    try:
        node = tree.to_node(aggregation)
    except pl.exceptions.PolarsError:  # It has a Python function that cannot be pickled.
        return False
    if node == "Len":
        return True
    if (values := _values(node)) is None:
        return False
    meta = tree.to_expr(values).meta
    is_of_columns = bool(meta.root_names()) and not has_selector(aggregation)
    return is_of_columns and meta.is_row_separable(schema=schema) and meta.is_length_preserving(schema=schema)


def side_by_side(
    rows: pl.DataFrame, index: list[str], masks: Sequence[pl.Series], aggregations: Iterable[pl.Expr]
) -> pl.DataFrame:
    """The index, and then each aggregation over the rows of each mask in turn."""
    masks = [mask.alias(f"__mask_{place}") for place, mask in enumerate(masks)]
    rows = rows.hstack(masks)
    narrowed = [_narrowed(expr, pl.col(mask.name)) for expr in aggregations for mask in masks]
    return Plan({f"__cell_{place}": expr for place, expr in enumerate(narrowed)}, index, rows.schema).whole(rows)


def _narrowed(aggregation: pl.Expr, mask: pl.Expr) -> pl.Expr:
    """Null where the mask has no row."""
    node = tree.to_node(aggregation)
    if node == "Len":
        return pl.when(mask.any()).then(mask.sum())
    values = _values(node)
    assert values is not None
    expr = tree.to_expr(tree.replaced(node, values, tree.to_expr(values).filter(mask)))
    return expr if _NULL_OF_NO_ROWS.issuperset(node["Agg"]) else pl.when(mask.any()).then(expr)


def _values(node: tree.Node) -> tree.Node | None:
    [(name, body)] = node.get("Agg", {"": None}).items()
    if name not in _NULL_OF_NO_ROWS | _ZERO_OF_NO_ROWS or not isinstance(body, dict):
        return None
    return body.get("input", body)
