"""What a flow can wait for in Airflow."""
