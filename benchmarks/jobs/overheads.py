"""What a flow costs beyond its rows, and how promptly it pauses, passes on and stops."""

import subprocess
import sys
import threading
import time

from benchmarks.harness import OURS, Job

_PARSE = """
import time
from airflow.sdk import DAG, BaseOperator
started = time.perf_counter()
import polars as pl
import airflow_dataflow_provider as df
lookup = df.Lookup("id")
df.DbSource(conn_id="crm", table="customers") >> lookup.reference
rows = df.CsvSource("s3://lake/{{ ds }}/*.csv") >> df.Filter(pl.col("n") > 0)
rows = rows >> df.DerivedColumn({"m": pl.col("n") * 2})
lookup.no_match >> df.ParquetDestination("orphans.parquet")
wait = df.WaitTransformation(df.XComSignal("close"))
rows >> lookup >> wait >> df.DbDestination(conn_id="dwh", table="t", mode="append")
with DAG("sales"):
    df.DataflowOperator(task_id="load", flow=df.Dataflow(rows))
print(time.perf_counter() - started)
"""


def median_of(count, measure):
    return lambda: sorted(measure() for _ in range(count))[count // 2]


def ten_components(_):
    import polars as pl

    import airflow_dataflow_provider as df

    rows = pl.DataFrame({"id": range(100), "kind": [n % 5 for n in range(100)], "text": list(map(str, range(100)))})
    lookup = df.Lookup("kind")
    df.MemorySource(pl.DataFrame({"kind": range(5), "label": list("abcde")})) >> lookup.reference
    flow = df.Dataflow(
        df.MemorySource(rows)
        >> df.Filter(pl.col("id") > 9)
        >> df.DataConversion({"text": pl.Int64})
        >> df.DerivedColumn({"sum": pl.col("id") + pl.col("text")})
        >> lookup
        >> df.Rename({"sum": "total"})
        >> df.Select(["label", "total"])
        >> df.Aggregate({"total": pl.col("total").sum()}, by="label")
        >> df.MemoryDestination()
    )

    def measure():
        started = time.perf_counter()
        assert flow.run()["memory_destination"].rows_in == 5
        return time.perf_counter() - started

    return median_of(101, measure)


def dag_parse(_):
    def measure():
        return float(subprocess.run([sys.executable, "-c", _PARSE], capture_output=True, check=True).stdout.split()[-1])

    return median_of(3, measure)


def sleep_100_rows(outputs):
    def contender(_):
        import airflow_dataflow_provider as df

        ends = (
            df.MemorySource({"n": list(range(100))}) >> df.Sleep(10) >> [df.VoidDestination() for _ in range(outputs)]
        )
        return median_of(1, lambda: df.Dataflow(ends).run().seconds)

    return contender


def cancel_a_wait(_):
    import airflow_dataflow_provider as df

    flow = df.Dataflow(df.MemorySource({"n": [1]}) >> df.WaitTransformation(threading.Event()) >> df.VoidDestination())

    def measure():
        cancel = threading.Event()
        run = flow.start(cancel)
        time.sleep(0.11)
        started = time.perf_counter()
        cancel.set()
        run.wait()
        return time.perf_counter() - started

    return lambda: max(measure() for _ in range(10))


def slow_source(_):
    import airflow_dataflow_provider as df

    def rows():
        for _ in range(10):
            yield {"sent": time.perf_counter()}
            time.sleep(0.1)

    def work():
        delays = []
        note = df.CustomDestination(lambda row: delays.append(time.perf_counter() - row["sent"]))
        df.Dataflow(df.CustomSource(rows) >> note).run()
        return max(delays)

    return work


JOBS = [
    Job(name, {OURS: contender}, lambda *_: None, max_seconds=limit, self_timed=True, rounds=1)
    for name, contender, limit in [
        ("ten_components", ten_components, 0.01),
        ("dag_parse", dag_parse, 0.5),
        ("sleep_one_output", sleep_100_rows(1), 1.05),
        ("sleep_three_outputs", sleep_100_rows(3), 1.05),
        ("cancel_a_wait", cancel_a_wait, 0.1),
        ("slow_source", slow_source, 0.05),
    ]
]
