"""Helpers for testing flows and components."""

from airflow_dataflow_provider.testing.check_component import check_component

__all__ = ["check_component"]
