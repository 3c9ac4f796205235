from decimal import Decimal
from random import Random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import (
    ComponentFailed,
    ConditionalSplit,
    Dataflow,
    InvalidFlow,
    Join,
    Limit,
    MemoryDestination,
    MemorySource,
    MergeJoin,
    Rename,
)
from tests.blocking.running import assert_same, output, random_kinds, random_table, sql
from tests.engine.parts import Endless

HOWS = ["inner", "left", "right", "full", "semi", "anti"]


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("seed", range(7))
def test_joins_like_duckdb(seed, how, limits):
    random = Random(f"{how} {seed}")
    kinds = random_kinds(random, seed)[:2]
    left, right = random_table(random, seed, kinds, "l"), random_table(random, seed + HOWS.index(how), kinds, "r")
    on = left.columns[:-1]
    columns = ", ".join([*on, "l"] if how in ("semi", "anti") else [*on, "l", "r"])
    expected = sql(f"SELECT {columns} FROM a {how} JOIN b USING ({', '.join(on)})", a=left, b=right)
    assert_same(output(Join(on=on, how=how), left=left, right=right, **limits), expected)


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("hot", [None, 5])
def test_one_key_may_be_most_of_both_sides(hot, how, limits):
    left = pl.DataFrame({"k": [hot] * 20 + [1, 2]}).with_row_index("l").select("k", "l")
    right = pl.DataFrame({"k": [hot] * 100 + [2, 3]}).with_row_index("r")
    expected = sql(f"FROM a {how} JOIN b USING (k)", a=left, b=right)
    assert_same(output(Join(on="k", how=how), left=left, right=right, **limits), expected)


@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize(("left_end", "right_end"), [([], []), ([7, 200], []), ([None], []), ([], [7]), ([3], [None])])
def test_keys_that_ascend_for_a_while_and_perhaps_no_longer(left_end, right_end, how, limits):
    left = pl.DataFrame({"k": [n // 3 for n in range(130)] + left_end}).with_row_index("l")
    right = pl.DataFrame({"k": [n // 4 * 2 for n in range(130)] + right_end}).with_row_index("r")
    expected = sql(f"FROM a {how} JOIN b USING (k)", a=left, b=right)
    assert_same(output(Join(on="k", how=how), left=left, right=right, **limits), expected)


@pytest.mark.parametrize(("lefts", "rights"), [(9, 120), (0, 40), (20, 0), (1, 1)])
def test_a_cross_join_gives_every_pair(lefts, rights, limits):
    left, right = pl.select(l=pl.int_range(lefts)), pl.select(r=pl.int_range(rights))
    assert_same(output(Join(how="cross"), left=left, right=right, **limits), sql("FROM a, b", a=left, b=right))


@pytest.mark.parametrize("how", HOWS[:4])
def test_gives_the_same_columns_as_a_merge_join(how, limits):
    left = pl.DataFrame({"x": ["a", "b"], "id": pl.Series([1, 2], dtype=pl.UInt8)})
    right = pl.DataFrame({"key": [Decimal("2.0"), Decimal("2.5")], "x": [True, False]})
    arguments = {"on": {"id": "key"}, "how": how, "suffix": "_right"}
    expected = output(MergeJoin(**arguments), left=left, right=right)
    assert_frame_equal(output(Join(**arguments), left=left, right=right, **limits).sort("id"), expected)


def test_left_rows_pass_while_they_still_come():
    join = Join(on="n")
    Endless() >> join.left
    MemorySource({"n": [3], "word": ["three"]}) >> join.right
    kept = join >> Limit(2) >> MemoryDestination()
    Dataflow(kept).run()
    assert kept.rows == [{"n": 3, "word": "three"}] * 2


def test_ten_billion_pairs_are_made_a_batch_at_a_time():
    rows, join = MemorySource(pl.select(k=pl.repeat(1, 100_000), n=pl.int_range(100_000))), Join("k", suffix="_right")
    rows >> [join.left, join.right]
    kept = join >> Limit(3) >> MemoryDestination()
    Dataflow(kept).run()
    assert kept.frame.height == 3


def test_a_split_that_rejoins_finishes_with_tiny_buffers():
    rows = MemorySource(pl.select(n=pl.int_range(20_000)).with_columns(pair=pl.col("n") // 2))
    split, join = rows >> ConditionalSplit({"even": pl.col("n") % 2 == 0}), Join(on="pair")
    split["even"] >> join.left
    split.default >> Rename({"n": "odd"}) >> join.right
    kept = join >> MemoryDestination()
    Dataflow(kept, memory_limit="20kB", batch_rows=1000).run()
    assert kept.frame.height == 10_000
    assert (kept.frame["odd"] == kept.frame["n"] + 1).all()


def test_a_name_on_both_sides_is_an_error():
    with pytest.raises(ComponentFailed, match="both inputs have a column 'x'"):
        output(Join(on="k"), left={"k": [1], "x": [1]}, right={"k": [1], "x": [2]})


def test_keys_that_cannot_be_compared_are_an_error():
    with pytest.raises(ComponentFailed, match="cannot be compared without loss"):
        output(Join(on="k"), left={"k": [1]}, right={"k": ["1"]})


@pytest.mark.parametrize("arguments", [{}, {"on": "k", "how": "cross"}, {"on": "k", "how": "outer"}])
def test_refuses_arguments_that_make_no_join(arguments):
    with pytest.raises(InvalidFlow, match="cross"):
        Join(**arguments)
