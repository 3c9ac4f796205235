"""The `airflow dataflow` commands."""
