"""Runs one component, and asks DuckDB the same question."""

import functools

import polars as pl
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import Dataflow, MemoryDestination, MemorySource
from tests.joins import tables

KEYS = tables.KEYS | {
    "dense": pl.Series(range(-20, 20), dtype=pl.Int16),
    "float": pl.concat([tables.KEYS["float"], pl.Series([-0.0])]),
}
_HEIGHTS = [60, 90, 0, 60, 1, 40]


def pick(random, values, height):
    """Skewed and repeated, with nulls."""
    choices = [None, *range(len(values))]
    picks = random.choices(choices, [random.random() ** 4 for _ in choices], k=height)
    return values.gather(pl.Series(picks, dtype=pl.UInt32))


def random_kinds(random, seed):
    """Every kind leads in turn."""
    return [list(KEYS)[seed % len(KEYS)], *random.choices(list(KEYS), k=random.choice([0, 0, 1, 2]))]


def random_table(random, seed, kinds, label="row"):
    """The keys `k0`, `k1`, ..., and each row's number."""
    height = _HEIGHTS[seed % len(_HEIGHTS)]
    keys = {f"k{place}": pick(random, KEYS[kind], height) for place, kind in enumerate(kinds)}
    return pl.DataFrame(keys).with_columns(pl.Series(label, range(height), pl.Int64))


def run(component, rows=None, *, left=None, right=None, **options):
    """The component's output and its counts."""
    if rows is None:
        MemorySource(left) >> component.left
        MemorySource(right) >> component.right
    else:
        MemorySource(rows) >> component
    component.name = "tested"
    kept = component >> MemoryDestination()
    counts = Dataflow(kept, **options).run()["tested"]
    return kept.frame, counts


def output(component, rows=None, **options):
    return run(component, rows, **options)[0]


@functools.cache
def _connection():
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    connection.execute("SET TimeZone = 'UTC'")
    return connection


def sql(query, **frames):
    for name, table in frames.items():
        _connection().from_arrow(table.to_arrow()).create_view(f"{name}_view")
        _connection().execute(f"CREATE OR REPLACE TABLE {name} AS FROM {name}_view")
    return _connection().sql(query).pl()


def assert_same(actual, expected, *, ordered=False):
    assert actual.columns == expected.columns
    assert_frame_equal(actual, expected.cast(actual.schema), check_row_order=ordered, rel_tol=1e-9, abs_tol=1e-9)
