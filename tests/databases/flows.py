"""The small flows that these tests run."""

import polars as pl
import pytest

from airflow_dataflow_provider import Dataflow, DbDestination, DbSource, MemoryDestination, Source

on_servers = pytest.mark.xdist_group("databases")
# The slow model tests, so that a second worker, with servers of its own, can share the load.
on_other_servers = pytest.mark.xdist_group("models")


class Rows(Source):
    """Gives its frames as they are, and calls each function between them."""

    def __init__(self, *steps, **options):
        super().__init__(**options)
        self.steps = steps

    def read(self, context):
        for step in self.steps:
            if callable(step):
                step()
            else:
                yield pl.DataFrame(step)


def into(db, table="t", mode="append", **options):
    return DbDestination(conn_id=db.conn_id, table=table, mode=mode, **options)


def run(*components, environment=None, **options):
    return Dataflow(*components, **options).start(environment=environment).result(timeout=60)


def load(db, rows, table="t", mode="append", *, batch_rows=None, environment=None, **options):
    """Returns the rejects."""
    target, rejects = into(db, table, mode, **options), MemoryDestination()
    target.errors >> rejects
    run(Rows(rows) >> target, batch_rows=batch_rows, environment=environment)
    return rejects.frame


def read(db, sql=None, **options):
    kept = MemoryDestination()
    run(DbSource(conn_id=db.conn_id, sql=sql, **options) >> kept)
    return kept.frame


def read_with_rejects(db, sql=None, **options):
    source, kept, rejects = DbSource(conn_id=db.conn_id, sql=sql, **options), MemoryDestination(), MemoryDestination()
    source.errors >> rejects
    run(source >> kept)
    return kept.frame, rejects.frame


def rows_of(db, table="t"):
    return db.run(f"SELECT * FROM {table} ORDER BY 1")


def fail():
    raise RuntimeError("broken on purpose")
