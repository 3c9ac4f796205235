"""What joins a flow to Airflow: signals, sequences, templates and lineage."""
