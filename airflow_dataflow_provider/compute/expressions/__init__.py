"""Users' Polars expressions, with exact arithmetic."""

from airflow_dataflow_provider.compute.expressions.arithmetic import Exact
from airflow_dataflow_provider.compute.expressions.binding import (
    columns_read,
    evaluate,
    exact_condition,
    exact_value,
    expression,
    named_expressions,
    row_expression,
    with_constants,
)
from airflow_dataflow_provider.compute.expressions.skipping import cannot_fail, may_match
from airflow_dataflow_provider.compute.expressions.untyped import without_chosen_types
