"""Pictures of a flow: the tab in Airflow's UI, a notebook's drawing and a terminal's progress bar."""

URL_PREFIX = "/dataflow"
STORE_KEY = "dataflow"
"""The key of a task instance's state store that holds its run."""
