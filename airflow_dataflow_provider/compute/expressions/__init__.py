"""The rules for users' Polars expressions: checked when a component is built, and bound when its schema arrives."""

from airflow_dataflow_provider.compute.expressions.arithmetic import Exact, explained
from airflow_dataflow_provider.compute.expressions.binding import (
    evaluate,
    exact_condition,
    exact_value,
)
from airflow_dataflow_provider.compute.expressions.checks import expression, named_expressions, row_expression
from airflow_dataflow_provider.compute.expressions.reading import columns_read
from airflow_dataflow_provider.compute.expressions.untyped import without_chosen_types

__all__ = [
    "Exact",
    "columns_read",
    "evaluate",
    "exact_condition",
    "exact_value",
    "explained",
    "expression",
    "named_expressions",
    "row_expression",
    "without_chosen_types",
]
