from random import Random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import ComponentFailed, Dataflow, Distinct, Limit, MemoryDestination
from airflow_dataflow_provider.compute.relational import distinct
from tests.blocking.running import assert_same, output, random_kinds, random_table, sql
from tests.engine.parts import Endless


@pytest.mark.parametrize("seed", range(14))
def test_keeps_the_first_row_of_each_key(seed, limits):
    random = Random(seed)
    rows = random_table(random, seed, random_kinds(random, seed))
    on = rows.columns[:-1]
    expected = sql(f"FROM t QUALIFY row = min(row) OVER (PARTITION BY {', '.join(on)})", t=rows)
    assert_same(output(Distinct(on=on), rows, **limits), expected)


@pytest.mark.parametrize("seed", range(4))
def test_compares_whole_rows_by_default(seed, limits, monkeypatch):
    monkeypatch.setattr(distinct, "_FEW_VALUES", 0)
    rows = random_table(Random(seed), seed, ["float", "text", "flag", "decimal"]).drop("row")
    assert_same(output(Distinct(), rows, **limits), sql("SELECT DISTINCT * FROM t", t=rows))


def test_rows_with_the_same_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(pl.DataFrame, "hash_rows", lambda frame, seed=0: frame["a"].cast(pl.UInt64))
    monkeypatch.setattr(distinct, "_FEW_VALUES", 0)
    rows = pl.DataFrame({"a": [3, 1, 1, 2, 1], "b": 0, "c": ["x", "x", "y", "x", "x"]})
    assert_frame_equal(output(Distinct(), rows), rows.head(4))


def test_steps_that_grow_with_the_keys_lose_nothing(monkeypatch):
    monkeypatch.setattr(distinct, "_PROMPT_KEYS", 10)
    rows = pl.select(row=pl.int_range(5000)).with_columns(key=pl.col("row").hash() % 2000)
    assert_frame_equal(output(Distinct("key"), rows, batch_rows=50), rows.filter(pl.col("key").is_first_distinct()))


def test_rows_leave_while_the_input_runs():
    kept = Endless() >> Distinct() >> Limit(5) >> MemoryDestination()
    Dataflow(kept).run()
    assert kept.frame["n"].to_list() == [0, 1, 2, 3, 4]


def test_names_a_missing_key():
    with pytest.raises(ComponentFailed, match="has no column 'b'"):
        output(Distinct("b"), {"a": [1]})


@pytest.mark.parametrize("rows_a_day", [5, 100])
@pytest.mark.parametrize("end", [[], [0, 1, 500], [None, 0]])
def test_keys_that_ascend_for_a_while_and_perhaps_no_longer(rows_a_day, end, limits):
    days = [n // rows_a_day for n in range(260)] + end
    rows = pl.DataFrame({"day": days}).with_row_index("row").with_columns(k=pl.col("row") // 2 % 40)
    expected = sql("FROM t QUALIFY row_number() OVER (PARTITION BY day, k ORDER BY row) = 1", t=rows)
    assert_same(output(Distinct(["day", "k"]), rows, **limits), expected)


@pytest.mark.parametrize("seed", range(14))
def test_the_path_for_many_rows_keeps_the_same_ones(seed, monkeypatch):
    monkeypatch.setattr(distinct, "_STREAMING_ROWS", 0)
    test_keeps_the_first_row_of_each_key(seed, {})
