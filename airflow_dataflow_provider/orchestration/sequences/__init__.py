"""Transformation sequences: stages as Airflow tasks, which hand their rows on as files."""
