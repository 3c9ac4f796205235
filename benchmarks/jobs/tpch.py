"""The 22 TPC-H queries over Parquet: plain flows, the same queries in lazy Polars, and their SQL in DuckDB."""

import contextlib
import statistics
from functools import partial

from benchmarks import tpch, tpch_sql
from benchmarks.harness import OURS, Job, Target, import_late_modules

MEAN_RATIO = 1.5


def last_step(number):
    from airflow_dataflow_provider import ParquetSource
    from benchmarks.tpch_flows import FLOWS

    return FLOWS[number](lambda name: ParquetSource(tpch.table(name)))


def flow(number, _):
    from airflow_dataflow_provider import Dataflow, MemoryDestination

    import_late_modules()
    kept = last_step(number) >> MemoryDestination()
    return lambda: Dataflow(kept).run() and kept.frame


def with_polars(number, _):
    from benchmarks.lazy import lazy_query

    return lazy_query(last_step(number)).collect


def with_duckdb(number, _):
    database = tpch_sql.connect(tpch.table)
    return lambda: database.execute(tpch_sql.QUERIES[number]).fetchall()


@contextlib.contextmanager
def tables():
    yield [tpch.table(name) for name in tpch_sql.TABLES]


def summary(measures):
    for peer in ("polars", "duckdb"):
        wall, cpu = (
            statistics.geometric_mean(getattr(job[OURS], kind) / getattr(job[peer], kind) for job in measures)
            for kind in ("seconds", "cpu_seconds")
        )
        text = f"{wall:.2f}x the time of {peer} and {cpu:.2f}x its CPU time, as the geometric mean of {len(measures)}"
        yield (f"{text} (at most {MEAN_RATIO})", wall <= MEAN_RATIO) if peer == "polars" else (text, None)


JOBS = [
    Job(
        f"q{number}",
        {OURS: partial(flow, number), "polars": partial(with_polars, number), "duckdb": partial(with_duckdb, number)},
        lambda _, rows: rows if isinstance(rows, list) else rows.rows(),
        [Target(["polars"], 3)],
        prepare=tables,
    )
    for number in tpch_sql.QUERIES
]
