"""A Lookup of 10M rows in a reference of 5M, beside one Polars join or as-of join of the same data."""

import importlib
from functools import partial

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


def flow(make_tables, **options):
    def contender(_):
        from airflow_dataflow_provider import Dataflow, Lookup, MemoryDestination, MemorySource

        importlib.import_module("numpy")  # A run imports it late, and no contender's imports are timed.
        rows, reference = make_tables()
        lookup = Lookup("key", default=None, **options)
        MemorySource(reference) >> lookup.reference
        out = MemorySource(rows) >> lookup >> MemoryDestination()
        return lambda: Dataflow(out).run() and out.frame

    return contender


def with_polars(kind):
    def contender(_):
        rows, reference = tables(kind)
        return lambda: rows.join(reference, on="key", how="left", maintain_order="left")

    return contender


def histories(versions):
    """Each key has this many versions, a month long. Both tables are in order of date, as `join_asof` needs."""
    import polars as pl

    keys, n = REFERENCE_ROWS // versions, pl.col("n")
    start = n // keys * 30 + n % keys % 30
    reference = pl.select(n=pl.int_range(REFERENCE_ROWS).shuffle(seed=1)).select(
        key=n % keys,
        value=n * 3,
        valid_from=start.cast(pl.Date),
        valid_to=pl.when(n // keys < versions - 1).then(start + 30).cast(pl.Date),
    )
    rows = pl.select(n=pl.int_range(2 * REFERENCE_ROWS)).with_columns(
        key=(n.hash(1) % keys).cast(pl.Int64), day=(n.hash(2) % (30 * versions + 30)).cast(pl.Date)
    )
    return rows.sort("day", "n"), reference.sort("valid_from")


def with_join_asof(versions):
    def contender(_):
        rows, reference = histories(versions)
        reference = reference.drop("valid_to")  # The versions leave no gaps, so it is spared checking their ends.
        return lambda: rows.join_asof(reference, left_on="day", right_on="valid_from", by="key", check_sortedness=False)

    return contender


def digest(_, joined):
    return [joined.height, joined.select("n", "value").with_row_index().hash_rows().bitwise_xor()]


JOBS = [
    Job(kind, {OURS: flow(partial(tables, kind)), "polars": with_polars(kind)}, digest, [Target(["polars"], 2)])
    for kind in KEYS
]
JOBS += [
    Job(
        f"as_of_{versions}",
        {
            OURS: flow(partial(histories, versions), as_of="day", between=("valid_from", "valid_to")),
            "polars": with_join_asof(versions),
        },
        digest,
        [Target(["polars"], 1.5)],
    )
    for versions in (4, 1000)
]
