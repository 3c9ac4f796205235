from random import Random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import ComponentFailed, Dataflow, Distinct, Limit, MemoryDestination
from airflow_dataflow_provider.transformations import distinct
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
