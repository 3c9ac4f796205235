"""Helpers for testing flows and components."""

from airflow_dataflow_provider.testing.checker import check_component
from airflow_dataflow_provider.testing.flow_runner import FlowOutcome, run_flow

__all__ = ["FlowOutcome", "check_component", "run_flow"]
