import random

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import (
    BatchTransformation,
    ComponentFailed,
    DataConversion,
    DataflowError,
    DerivedColumn,
    Filter,
    RowTransformation,
)
from tests.sequences.running import Run, collecting, creating, passing, sequence_in
from tests.sequences.test_hand_off import TYPED

ID = pl.col("id")
ITEMS = pl.select(id=pl.int_range(10), price=pl.lit(1.5))


def forked(staging, items, branches, *, key="id", stage=None, when=(), **options):
    with sequence_in(staging, key=key) as sequence:
        sequence.add_stage("read", creating(items, **options))
        for name, components in branches.items():
            skip = {"when": lambda: False} if name in when else {}
            sequence.add_stage(name, passing(*components, **options), after="read", **skip)
        rows = collecting(sequence, stage, after=list(branches), **options)
    return Run(sequence), rows


@pytest.mark.parametrize("memory_limit", ["1GB", "2MB"])
def test_the_join_and_its_count_agree_with_sql(tmp_path, memory_limit):
    numbers = list(range(120_000))
    random.Random(1).shuffle(numbers)
    items = pl.DataFrame({"n": numbers}).with_columns(id=pl.col("n") // 7, line=(pl.col("n") % 7).cast(pl.String))
    n = pl.col("n")
    branches = {
        "a": [Filter(n % 3 > 0), DerivedColumn({"a": n + 1})],
        "b": [Filter(n % 5 > 0), DerivedColumn({"b": n + 2}), BatchTransformation(lambda batch: batch.reverse())],
        "c": [Filter(n % 11 > 0), DerivedColumn({"c": pl.format("text {}", n)})],
    }
    run, rows = forked(tmp_path, items, branches, key=["id", "line"], memory_limit=memory_limit)
    run.all()
    sql = "SELECT *, n + 1 a, n + 2 b, 'text ' || n c FROM items WHERE n % 3 > 0 AND n % 5 > 0 AND n % 11 > 0"
    expected = duckdb.sql(sql).pl()
    assert_frame_equal(rows.frame, expected, check_row_order=False)
    assert run.xcom("collect", "dropped_items") == {"stage_input": items.height - expected.height}
    assert bool(run.results["collect", -1]["stage_input"].spilled_bytes) == (memory_limit == "2MB")


def test_stages_that_keep_the_order_join_without_spilling(tmp_path):
    items = pl.select(id=pl.int_range(60_000)).with_columns(text=ID.cast(pl.String).str.pad_end(400))
    branches = {"a": [Filter(ID % 3 > 0)], "b": [Filter(~ID.is_between(9_000, 30_000)), DerivedColumn({"b": ID})]}
    run, rows = forked(tmp_path, items, branches, memory_limit="16MB")
    run.all()
    expected = items.filter(ID % 3 > 0, ~ID.is_between(9_000, 30_000)).with_columns(b=ID)
    assert_frame_equal(rows.frame, expected)
    assert run.xcom("collect", "dropped_items") == {"stage_input": items.height - expected.height}
    assert not run.results["collect", -1]["stage_input"].spilled_bytes


def test_branches_with_no_item_in_common_keep_their_columns(tmp_path):
    run, rows = forked(tmp_path, ITEMS, {"a": [Filter(ID < 5)], "b": [Filter(ID > 5), DerivedColumn({"b": ID})]})
    run.all()
    assert_frame_equal(rows.frame, ITEMS.with_columns(b=ID).clear())


def test_shared_columns_of_every_type_compare_equal(tmp_path):
    run, rows = forked(tmp_path, TYPED, {"a": [], "b": [BatchTransformation(lambda batch: batch.reverse())]})
    run.all()
    assert_frame_equal(rows.frame, TYPED)
    assert run.xcom("collect", "dropped_items") == {"stage_input": 0}


@pytest.mark.parametrize("memory_limit", ["1GB", "1kB"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.with_columns(ID.replace(3, None)), "ship has an item whose key 'id' is null.*rejoin tax"),
        (lambda rows: rows.with_columns(ID.replace(3, 4)), r"ship has a repeated key \(id\).*rejoin tax.*id=4"),
        (lambda rows: rows.with_columns(price=pl.when(ID != 3).then(1.5)), "tax and ship .* 'price'.*id=3: 1.5 and No"),
        (lambda rows: rows.cast({"price": pl.String}), "'price' is Float64 in tax but String in ship"),
        (lambda rows: rows.drop("id"), "ship rejoins tax on the sequence's key, but has no column 'id'"),
    ],
)
def test_faults_name_the_stages(tmp_path, change, message, memory_limit):
    run, _ = forked(tmp_path, ITEMS, {"tax": [], "ship": [BatchTransformation(change)]}, memory_limit=memory_limit)
    with pytest.raises(ComponentFailed, match=message) as raised:
        run.all()
    assert "id=" not in raised.value.summary


def test_one_key_repeated_past_the_memory_limit_is_an_error_too(tmp_path):
    run, _ = forked(tmp_path, pl.select(id=pl.repeat(1, 500_000)), {"a": [], "b": []}, memory_limit="1MB")
    with pytest.raises(ComponentFailed, match="a has a repeated key"):
        run.all()


def test_a_branch_that_drops_everything_drops_everything(tmp_path):
    nothing = [Filter(ID < 0), RowTransformation(lambda row: row | {"b": 1})]
    run, rows = forked(tmp_path, ITEMS, {"a": [], "b": nothing})
    run.all()
    assert (rows.rows, rows.frame.columns) == ([], [])
    assert run.xcom("collect", "dropped_items") == {"stage_input": 10}


@pytest.mark.parametrize(("skipped", "columns"), [(["a"], ["b"]), (["b"], ["a"]), (["a", "b"], [])])
def test_a_skipped_branch_adds_nothing(tmp_path, skipped, columns):
    branches = {name: [DerivedColumn({name: ID})] for name in "ab"}
    run, rows = forked(tmp_path, ITEMS, branches, when=skipped)
    run.all()
    assert_frame_equal(rows.frame, ITEMS.with_columns(ID.alias(name) for name in columns))


def test_naming_one_branch_leaves_the_other_unread(tmp_path):
    with pytest.raises(DataflowError, match="reads the StageOutput of b"):
        forked(tmp_path, ITEMS, {"a": [], "b": []}, stage="a")


def test_branches_from_before_and_after_a_clear_are_not_mixed(tmp_path):
    run, rows = forked(tmp_path, ITEMS, {"a": [], "b": []})
    run.all().stage("read")
    run.stage("collect")
    run.stage("a")
    with pytest.raises(DataflowError, match="a and b hold rows from different runs of read"):
        run.stage("collect")
    run.stage("b")
    run.stage("collect")
    assert_frame_equal(rows.frame, ITEMS)


@pytest.mark.parametrize("rows", [0, 10])
def test_columns_with_no_type_pass_through_parallel_stages(tmp_path, rows):
    items = pl.DataFrame({"id": list(range(rows)), "note": [None] * rows})
    branches = {
        "a": [DerivedColumn({"size": pl.col("note").str.len_chars()})],
        "b": [DataConversion({"id": pl.Int64, "note": pl.String})],
    }
    run, kept = forked(tmp_path, items, branches)
    run.all()
    assert kept.frame.schema == {"id": pl.Int64, "note": pl.String, "size": pl.UInt32}
    assert kept.frame.rows() == [(number, None, None) for number in range(rows)]
