"""Aggregating any number of rows: what can be folded as it arrives is, and the rest is worked out by whole groups."""

from airflow_dataflow_provider.compute.relational.aggregation.grouping import aggregate, aggregate_presorted
from airflow_dataflow_provider.compute.relational.aggregation.plan import Plan

__all__ = ["Plan", "aggregate", "aggregate_presorted"]
