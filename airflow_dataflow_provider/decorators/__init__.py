"""The `@task.dataflow` decorator."""
