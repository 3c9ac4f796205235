"""A Lookup of 10M rows in a reference of 5M, beside one Polars join of the same data."""

import importlib

from benchmarks.harness import OURS, Job, Target

REFERENCE_ROWS = 5_000_000
KEYS = {
    "dense": lambda pl, number: number,
    "scattered": lambda pl, number: number.hash(1).reinterpret(signed=True),
    "text": lambda pl, number: pl.format("customer-{}", number),
}


def tables(kind):
    import polars as pl

    def numbers(count):
        return pl.int_range(count, eager=True).shuffle(seed=1).to_frame("n")

    reference = numbers(REFERENCE_ROWS).select(key=KEYS[kind](pl, pl.col("n")), value=pl.col("n") * 3)
    rows = numbers(2 * REFERENCE_ROWS).select("n", key=KEYS[kind](pl, pl.col("n") % (REFERENCE_ROWS + 500_000)))
    return rows, reference


def flow(kind):
    def contender(_):
        from airflow_dataflow_provider import Dataflow, Lookup, MemoryDestination, MemorySource

        importlib.import_module("numpy")  # A run imports it late, and no contender's imports are timed.
        rows, reference = tables(kind)
        lookup = Lookup("key", default=None)
        MemorySource(reference) >> lookup.reference
        out = MemorySource(rows) >> lookup >> MemoryDestination()
        return lambda: Dataflow(out).run() and out.frame

    return contender


def with_polars(kind):
    def contender(_):
        rows, reference = tables(kind)
        return lambda: rows.join(reference, on="key", how="left", maintain_order="left")

    return contender


def digest(_, joined):
    return [joined.height, joined.select("n", "value").with_row_index().hash_rows().bitwise_xor()]


JOBS = [Job(kind, {OURS: flow(kind), "polars": with_polars(kind)}, digest, [Target(["polars"], 2)]) for kind in KEYS]
