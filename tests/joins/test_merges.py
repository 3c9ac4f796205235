from random import Random

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import (
    ComponentFailed,
    Dataflow,
    InvalidFlow,
    Limit,
    MemoryDestination,
    MemorySource,
    Merge,
    MergeJoin,
    Source,
)
from tests.joins.tables import random_kinds, random_table


def run(component, left, right, **options):
    MemorySource(pl.DataFrame(left)) >> component.left
    MemorySource(pl.DataFrame(right)) >> component.right
    out = component >> MemoryDestination()
    Dataflow(out, **options).run()
    return out.frame


def sorted_case(seed, labels):
    random = Random(seed)
    kinds = random_kinds(random)
    keys = [f"k{place}" for place in range(len(kinds))]
    order = {flag: [random.random() < 0.5 for _ in keys] for flag in ("descending", "nulls_last")}
    tables = [random_table(random, kinds, label).sort(keys, **order, maintain_order=True) for label in labels]
    terms = [
        f"{key} {'desc' if descending else 'asc'} nulls {'last' if last else 'first'}"
        for key, descending, last in zip(keys, *order.values(), strict=True)
    ]
    return keys, order, tables, ", ".join(terms), {"batch_rows": random.choice([1, 3, 10, None])}


@pytest.mark.parametrize("seed", range(40))
def test_merge_agrees_with_duckdb(seed):
    keys, order, (left, right), order_by, options = sorted_case(seed, ["row", "row"])
    right = right.with_columns(pl.col("row") + 1000).select(reversed(right.columns))
    expected = duckdb.sql(f'select "row" from (from "left" union all by name from "right") order by {order_by}, 1')
    assert run(Merge(keys, **order), left, right, **options)["row"].to_list() == expected.pl()["row"].to_list()


@pytest.mark.parametrize("seed", range(80))
def test_merge_join_agrees_with_duckdb(seed):
    keys, order, (left, right), order_by, options = sorted_case(seed, ["a", "b"])
    how = ["inner", "left", "right", "full"][seed % 4]
    expected = duckdb.sql(
        f'select a, b from "left" {how} join "right" using ({", ".join(keys)}) order by {order_by}, a, b'
    )
    joined = run(MergeJoin(keys, how, **order), left, right, **options)
    assert joined.columns == ["a", *keys, "b"]
    assert_frame_equal(joined.select("a", "b"), expected.pl())


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        pl.Series(["z", "a", "m"], dtype=pl.Categorical),
        pl.Series(["z", "a", "m"], dtype=pl.Enum(["z", "a", "m"])),
        pl.Series([b"\xff", b"", b"a"]),
        pl.Series([3, 1, 2]).cast(pl.Datetime("ns")),
        pl.Series([2**100, -1, 2], dtype=pl.Int128),
    ],
    ids=lambda values: str(values.dtype.base_type()),
)
def test_merges_take_the_order_that_a_sort_gives(values, descending):
    rows = values.gather([0, 1, None, 2, 1]).to_frame("k").sort("k", descending=descending)
    merged = run(Merge("k", descending=descending), rows, rows, batch_rows=2)
    assert_frame_equal(merged, pl.concat([rows, rows]).sort("k", descending=descending))
    assert run(MergeJoin("k", descending=descending), rows, rows, batch_rows=2).height == 1 + 4 + 1


def test_one_key_may_have_more_right_rows_than_fit_in_memory():
    right = pl.select(k=pl.repeat(1, 200_000, dtype=pl.Int64), b=pl.int_range(200_000))
    joined = run(MergeJoin("k"), {"a": [1, 2], "k": [1, 1]}, right, memory_limit="4MB")
    assert_frame_equal(joined, pl.concat([right.select(pl.lit(a, pl.Int64).alias("a"), "k", "b") for a in (1, 2)]))


@pytest.mark.parametrize("component", [Merge, MergeJoin])
@pytest.mark.parametrize("batch_rows", [1, None])
def test_unsorted_input_is_named_with_its_two_keys_even_past_the_others_end(component, batch_rows):
    with pytest.raises(ComponentFailed, match=r"right input is not sorted by k.* \{'k': 3\} came after \{'k': 9\}"):
        run(component("k"), {"k": [1]}, {"k": [2, 9, 3]}, batch_rows=batch_rows)


@pytest.mark.parametrize("component", [Merge, MergeJoin])
def test_rows_leave_while_the_inputs_still_run(component):
    class Counting(Source):
        def read(self, context):
            for start in range(0, 10**12, 100):
                yield pl.DataFrame({"k": range(start, start + 100)})

    merge = component("k")
    Counting() >> merge.left
    Counting() >> merge.right
    out = merge >> Limit(1000) >> MemoryDestination()
    Dataflow(out).start().result(60)
    assert out.frame.height == 1000


def test_keys_are_widened_and_may_have_other_names():
    left = pl.DataFrame({"id": pl.Series([1, 255], dtype=pl.UInt8), "v": [1, 2]})
    right = pl.DataFrame({"^key$": pl.Series([-1, 1], dtype=pl.Int8), "v": [3, 4]})
    joined = run(MergeJoin({"id": "^key$"}, "full", suffix="_r"), left, right)
    assert joined.to_dict(as_series=False) == {"id": [-1, 1, 255], "v": [None, 1, 2], "v_r": [3, 4, None]}


@pytest.mark.parametrize(
    ("component", "right", "message"),
    [
        (MergeJoin, {"k": [1], "v": [2]}, "both inputs have a column 'v'"),
        (MergeJoin, {"k": [1.0]}, "cannot be compared without loss"),
        (MergeJoin, {"other": [1]}, "right input has no column 'k'"),
        (Merge, {"k": [1], "v": ["text"]}, "column 'v' is String, not Int64"),
    ],
)
def test_inputs_that_do_not_fit_together(component, right, message):
    with pytest.raises(ComponentFailed, match=message):
        run(component("k"), {"k": [1], "v": [1]}, right)


def test_the_main_input_of_a_merge_is_not_guessed():
    with pytest.raises(InvalidFlow, match="Link one of its inputs: left, right"):
        MemorySource([]) >> Merge("k")
