"""Types that differ but lose nothing when they meet."""

import itertools
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from airflow_dataflow_provider import (
    ComponentFailed,
    Dataflow,
    DerivedColumn,
    Join,
    Lookup,
    MemoryDestination,
    MemorySource,
    Merge,
    MergeJoin,
)

IN_UTC, IN_ETC = pl.Datetime("us", "UTC"), pl.Datetime("us", "Etc/UTC")
NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)


def union_in_order(columns):
    """Each source starts when the one before has ended, with more batches than a channel holds."""
    sources = []
    for column in columns:
        sources.append(MemorySource(pl.DataFrame({"v": column}), wait_for=sources[-1:]))
    out = sources >> MemoryDestination()
    Dataflow(out, batch_rows=1).run()
    return out.frame["v"]


@pytest.mark.parametrize(
    ("typed_values", "expected"),
    [
        ([(pl.Int32, -(2**31)), (pl.Int64, 2**62), (pl.Null, None)], pl.Int64),
        ([(pl.UInt8, 255), (pl.Int8, -128), (pl.UInt16, 65_535)], pl.Int32),
        ([(pl.UInt32, 1), (pl.UInt64, 2**64 - 1)], pl.UInt64),
        ([(pl.Int32, 1), (pl.Int32, 2)], pl.Int32),
        ([(pl.Float32, 0.5), (pl.Float64, 0.1)], pl.Float64),
        ([(IN_ETC, NOON), (IN_UTC, NOON)], IN_UTC),
        ([(pl.List(pl.Int32), [1]), (pl.List(pl.Int64), [2**40])], pl.List(pl.Int64)),
        ([(pl.Struct({"a": pl.Int8}), {"a": 1}), (pl.Struct({"a": pl.Int16}), {"a": 999})], pl.Struct({"a": pl.Int16})),
    ],
)
def test_a_union_widens_alike_whatever_arrives_first(typed_values, expected):
    for order in itertools.permutations(typed_values):
        united = union_in_order(pl.Series([value] * 10, dtype=dtype) for dtype, value in order)
        assert (united.dtype, united.to_list()) == (expected, [value for _, value in order for _ in range(10)])


@pytest.mark.parametrize(
    "dtypes",
    [
        (pl.Int64, pl.UInt64),
        (pl.UInt8, pl.Int8, pl.UInt64),
        (pl.Int64, pl.Float64),
        (IN_UTC, pl.Datetime("us")),
        (IN_ETC, pl.Datetime("us", "Europe/London")),
    ],
)
def test_a_union_refuses_what_could_lose_something(dtypes):
    for order in itertools.permutations(dtypes):
        with pytest.raises(ComponentFailed, match="its rows differ"):
            union_in_order(pl.Series([1]).cast(dtype) for dtype in order)


def both(step, left, right):
    ports = (step, step.reference) if isinstance(step, Lookup) else (step.left, step.right)
    for frame, port in zip((left, right), ports, strict=True):
        MemorySource(pl.DataFrame(frame)) >> port
    out = step >> MemoryDestination()
    Dataflow(out).run()
    return out.frame


def test_a_merge_widens_too():
    merged = both(Merge("k"), {"k": pl.Series([2], dtype=pl.Int32)}, {"k": [1, 2**40]})
    assert merged["k"].to_list() == [1, 2, 2**40]


@pytest.mark.parametrize("kind", [Lookup, Join, MergeJoin])
@pytest.mark.parametrize("zones", [(IN_UTC, IN_ETC), (IN_ETC, IN_UTC)])
def test_keys_match_across_the_names_of_utc(kind, zones):
    left, right = (pl.Series([NOON], dtype=zone) for zone in zones)
    assert both(kind("k"), {"k": left}, {"k": right, "v": [1]}).rows() == [(NOON, 1)]


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (pl.col("etc") == pl.col("utc"), True),
        (pl.col("etc") < NOON + timedelta(seconds=1), True),
        (pl.col("etc").is_between(NOON, pl.col("utc")), True),
        (pl.col("etc").is_in([NOON]), True),
        (pl.col("etc") - pl.col("utc"), timedelta(0)),
        (pl.col("etc").dt.truncate("1d") >= pl.col("utc"), False),
        (pl.coalesce("etc", "utc"), NOON),
        (pl.when(False).then("etc").otherwise("utc"), NOON),
        (pl.col("etc").clip(pl.col("utc")), NOON),
        (pl.concat_list("etc", "utc"), [NOON, NOON]),
        (pl.col("utc").dt.replace_time_zone("Etc/UTC") == NOON, True),
        (pl.sql_expr("etc <= utc"), True),
    ],
)
def test_expressions_mix_the_names_of_utc(expr, expected):
    times = pl.DataFrame({"utc": [NOON], "etc": [NOON]}, {"utc": IN_UTC, "etc": IN_ETC})
    out = MemorySource(times) >> DerivedColumn({"v": expr}) >> MemoryDestination()
    Dataflow(out).run()
    assert (out.frame["v"].to_list(), out.frame.schema["etc"]) == ([expected], IN_ETC)
