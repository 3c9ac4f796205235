"""Imported by a fork server, so that its forks need not each load Airflow's providers."""

from airflow.sdk import Connection
from airflow.sdk.execution_time import context, supervisor  # noqa: F401

from airflow_dataflow_provider.connectors.sql import writer  # noqa: F401

for kind in ("sqlite", "postgres", "mysql"):
    Connection(conn_id="any", conn_type=kind).get_hook()
