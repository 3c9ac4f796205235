"""Runs many flows in one process, and measures what the process holds: python -m tests.faults.endurance RUNS"""

import contextlib
import gc
import itertools
import os
import re
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import polars as pl

import airflow_dataflow_provider as df
from tests.faults.process import python_threads
from tests.support.databases import Sqlite

ROWS = pl.select(k=pl.int_range(60), v=pl.int_range(60) % 7, text=pl.int_range(60).cast(pl.String))
ENDINGS = ["success", "ComponentFailed", "FlowCancelled"]
K, V = pl.col("k"), pl.col("v")


class Held(NamedTuple):
    megabytes: int
    python_blocks: int
    threads: int
    native_threads: int
    files: int

    @classmethod
    def now(cls):
        gc.collect()
        resident = int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1000
        native_threads, files = (len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd"))
        return cls(resident, sys.getallocatedblocks(), len(python_threads()), native_threads, files)


class Ending(df.Map):
    """Lets a batch by, and then ends the run as `how` says."""

    def __init__(self):
        super().__init__()
        self.how, self.cancel = "success", threading.Event()

    def bind(self, schema, context):
        def transform(batch):
            yield batch
            if self.how == "ComponentFailed":
                raise RuntimeError("broken on purpose")
            if self.how == "FlowCancelled":
                self.cancel.set()
                context.sleep(60)

        return transform


def _two_sided(component):
    def link(rows):
        rows >> [component.left, component.right]
        return component

    return link


def _looked_up(rows):
    lookup = rows >> df.Lookup("k", columns=["w"])
    df.MemorySource(ROWS.select(K, w=V)) >> lookup.reference
    return lookup


def _with_rejects(rows):
    valid = rows >> df.Validate({"small": V < 6})
    valid.errors >> df.MemoryDestination(publish="always")
    return valid


SOURCES = [
    lambda: df.MemorySource(ROWS),
    lambda: df.CustomSource(lambda: ROWS.iter_rows(named=True)),
    lambda: df.CsvSource("in.csv"),
    lambda: df.JsonSource("in.jsonl"),
    lambda: df.ParquetSource("in.parquet"),
    lambda: df.DbSource(conn_id="sqlite", table="source"),
]
STEPS = [
    lambda rows: rows >> df.Filter(V > 0) >> df.DerivedColumn({"sum": K + V}),
    lambda rows: rows >> df.RowTransformation(lambda row: row),
    lambda rows: rows >> df.Sort("v"),
    lambda rows: rows >> df.Distinct("v"),
    lambda rows: rows >> df.Aggregate({"total": K.sum()}, by="v"),
    lambda rows: rows >> df.WaitTransformation(rows),
    lambda rows: rows >> df.BlockTransformation(lambda frame: frame.reverse()),
    lambda rows: _two_sided(df.Join("k"))(rows >> df.Select(["k"])),
    lambda rows: _two_sided(df.Merge("k"))(rows),
    _looked_up,
    _with_rejects,
]
DESTINATIONS = [
    lambda: df.MemoryDestination(),
    lambda: df.CustomDestination(lambda row: None),
    lambda: df.CsvDestination("out.csv.gz"),
    lambda: df.JsonDestination("out.jsonl"),
    lambda: df.ParquetDestination("out.parquet"),
    lambda: df.VoidDestination(),
]


def _flow(number):
    """There are 6 sources, 11 steps and 7 destinations, so 462 numbers give every mix."""
    rows = STEPS[number % len(STEPS)](SOURCES[number % len(SOURCES)]())
    ending = rows >> Ending()
    table = df.DbDestination(conn_id="sqlite", table=f"t{number % 66}", mode="replace", create=True)
    ending >> (DESTINATIONS[number % 7]() if number % 7 < len(DESTINATIONS) else table)
    return df.Dataflow(ending, memory_limit="8KB" if number % 5 == 0 else "1GB", batch_rows=40), ending


def _run(flow, ending, how):
    ending.how, ending.cancel = how, threading.Event()
    try:
        flow.start(ending.cancel if how == "FlowCancelled" else None).result(60)
    except df.DataflowError as error:
        assert type(error).__name__ == how, error
    else:
        assert how == "success"
    return how


def measure(runs, warm_up):
    """What the process holds after the warm-up and after each quarter of the runs, and how those ended."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ.update(Sqlite(Path(folder) / "tables.db").env)
        table = df.DbDestination(conn_id="sqlite", table="source", mode="append", create=True)
        files = [df.CsvDestination("in.csv"), df.JsonDestination("in.jsonl"), df.ParquetDestination("in.parquet")]
        df.Dataflow(df.MemorySource(ROWS) >> [table, *files]).run()
        kept = _flow(2)

        def endless_runs():
            """Each flow ends in each way. One is kept and run again throughout, as a service would."""
            for number in itertools.count():
                built = kept if number % 13 == 12 else _flow(number % max(warm_up // len(ENDINGS), 1))
                for how in ENDINGS:
                    yield _run(*built, how)

        endings, ended = endless_runs(), Counter()
        Counter(itertools.islice(endings, warm_up))
        held = [Held.now()]
        for _ in range(4):
            ended.update(itertools.islice(endings, runs // 4))
            held.append(Held.now())
        return held, ended


def growth(held, runs):
    """What has grown by more than noise. Polars' pool of threads for blocking calls swells and shrinks."""
    first, last = held[0], held[-1]
    allowed = Held(megabytes=20, python_blocks=5000 + runs // 2, threads=0, native_threads=8, files=0)
    return [name for name, was, now, most in zip(Held._fields, first, last, allowed, strict=True) if now - was > most]


def main(runs):
    held, ended = measure(runs, warm_up=min(runs // 2, 1500))
    print(
        "| Runs | Memory (MB) | Python blocks | Threads | Native threads | Open files |", "| --- " * 6 + "|", sep="\n"
    )
    for quarter, each in enumerate(held):
        print(f"| {quarter * (runs // 4)} | {' | '.join(map(str, each))} |")
    grown = growth(held, runs)
    print(f"\nEndings: {dict(ended)}. Grown: {', '.join(grown) or 'nothing'}.")
    return int(bool(grown))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
