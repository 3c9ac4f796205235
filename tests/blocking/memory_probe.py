"""Prints by how many MB each component raises this process's peak, on 80 MB of rows under a limit of 8 MB."""

import json
import re
from pathlib import Path

import polars as pl

from airflow_dataflow_provider import (
    Aggregate,
    Dataflow,
    DerivedColumn,
    Distinct,
    Filter,
    Join,
    MemorySource,
    Sort,
    Source,
    VoidDestination,
)


class OneKey(Source):
    def __init__(self, batches):
        super().__init__()
        self.batches = batches

    def read(self, context):
        for start in range(0, self.batches * 100, 100):
            numbers = pl.int_range(start, start + 100)
            yield pl.select(key=1, n=numbers, text=pl.concat_str(numbers, pl.lit("x" * 10_000)))


def joined(rows):
    join = Join("key")
    MemorySource({"key": [1]}) >> join.left
    rows >> join.right
    return join


SHAPES = {
    "sort": lambda rows: rows >> Sort("key"),
    "filtered sort": lambda rows: rows >> Filter(pl.col("n") % 100 == 0) >> Sort("key"),
    "distinct": lambda rows: rows >> Distinct(),
    "distinct of cut text": lambda rows: rows >> DerivedColumn({"text": pl.col("text").str.slice(0, 20)}) >> Distinct(),
    "first": lambda rows: rows >> Aggregate({"first": pl.col("text").first()}, by="key"),
    "n_unique": lambda rows: rows >> Aggregate({"texts": pl.col("text").n_unique()}, by="key"),
    "join": joined,
}


def peak():
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1000


def growth(shape, batches):
    before = peak()
    Dataflow(shape(OneKey(batches)) >> VoidDestination(), memory_limit="8MB", optimize=False).run()
    return peak() - before


if __name__ == "__main__":
    for shape in SHAPES.values():
        growth(shape, 4)  # Loads the code that they run.
    print(json.dumps({name: growth(shape, 80) for name, shape in SHAPES.items()}))
