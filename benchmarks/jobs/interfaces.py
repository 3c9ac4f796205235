"""The operator and a sequence on a real Airflow, beside `@task`s of hand-written Polars. The time is the tasks' own."""

import contextlib
import functools
import json
import os
import tempfile
import time
from pathlib import Path

from benchmarks import tpch
from benchmarks.harness import OURS, Job, Target

SIZES = {"100": 100, "1M": 1_000_000, "10M": 10_000_000}


def rows_file(rows):
    import polars as pl

    path = tpch.DATA / f"lineitem_{rows}.parquet"
    if not path.exists():
        pl.scan_parquet([tpch.table("lineitem")] * 2).head(rows).sink_parquet(path, compression="snappy")
    return str(path)


@contextlib.contextmanager
def serving(rows):
    from tests.support.airflow import LiveAirflow

    rows_file(rows)
    dags, services = [Path(__file__).parents[1] / "dags"], ["api-server", "dag-processor", "scheduler"]
    with tempfile.TemporaryDirectory() as home, LiveAirflow(home, dags, services=services) as airflow:
        airflow.await_dag("sequence_totals_polars")
        os.environ["BENCHMARK_AIRFLOW"] = json.dumps([airflow.url, airflow.token()])
        yield


def running(dag_id, rows):
    def contender(output):
        import httpx

        url, token = json.loads(os.environ["BENCHMARK_AIRFLOW"])
        headers = {"Authorization": f"Bearer {token}"}
        api = httpx.Client(base_url=f"{url}/api/v2/dags/{dag_id}", headers=headers, trust_env=False, timeout=60)

        def work():
            body = {"logical_date": None, "conf": {"input": rows_file(rows), "output": str(output)}}
            run = "/dagRuns/" + api.post("/dagRuns", json=body).raise_for_status().json()["dag_run_id"]
            while (state := api.get(run).json()["state"]) in ("queued", "running"):
                time.sleep(0.5)
            assert state == "success", state
            return sum(task["duration"] for task in api.get(f"{run}/taskInstances").json()["task_instances"])

        return work

    return contender


def digest(output, _):
    import duckdb

    return duckdb.read_parquet(str(output / "out.parquet")).aggregate("count(*), sum(net)::varchar").fetchall()[0]


JOBS = [
    Job(
        f"{interface}_{size}",
        {OURS: running(f"{interface}_flow", rows), "polars": running(f"{interface}_polars", rows)},
        digest,
        [Target(["polars"], 1.5, slack=0.01)],
        prepare=functools.partial(serving, rows),
        self_timed=True,
        rounds=2,
    )
    for interface in ("operator", "sequence", "operator_totals", "sequence_totals")
    for size, rows in SIZES.items()
]
