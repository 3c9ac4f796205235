"""The rules for users' Polars expressions: checked when a component is built, and bound when its schema arrives."""

from airflow_dataflow_provider.expressions.arithmetic import exact
from airflow_dataflow_provider.expressions.binding import bind_condition, bind_value, evaluate
from airflow_dataflow_provider.expressions.checks import expression, named_expressions, row_expression

__all__ = ["bind_condition", "bind_value", "evaluate", "exact", "expression", "named_expressions", "row_expression"]
