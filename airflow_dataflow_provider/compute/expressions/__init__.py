"""The rules for users' Polars expressions: checked when a component is built, and bound when its schema arrives."""

from airflow_dataflow_provider.compute.expressions.arithmetic import Exact, explained
from airflow_dataflow_provider.compute.expressions.binding import (
    evaluate,
    exact_condition,
    exact_value,
)
from airflow_dataflow_provider.compute.expressions.checks import expression, named_expressions, row_expression

__all__ = [
    "Exact",
    "evaluate",
    "exact_condition",
    "exact_value",
    "explained",
    "expression",
    "named_expressions",
    "row_expression",
]
