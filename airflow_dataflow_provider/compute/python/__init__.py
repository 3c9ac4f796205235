"""Python dicts to frames and back. A value is never cut or coerced to fit a type: its row is rejected."""

from airflow_dataflow_provider.compute.python.builder import Schema, declared_types
from airflow_dataflow_provider.compute.python.calls import (
    Failure,
    describe_failure,
    reject,
    tolerated,
    user_function,
    without,
)
from airflow_dataflow_provider.compute.python.dicts import chunks, dicts_of
from airflow_dataflow_provider.compute.python.reading import read_data, read_stream
from airflow_dataflow_provider.compute.python.row_function import RowFunction

__all__ = [
    "Failure",
    "RowFunction",
    "Schema",
    "chunks",
    "declared_types",
    "describe_failure",
    "dicts_of",
    "read_data",
    "read_stream",
    "reject",
    "tolerated",
    "user_function",
    "without",
]
