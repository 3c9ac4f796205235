from datetime import date, timedelta
from random import Random

import polars as pl
import pytest

from airflow_dataflow_provider import ComponentFailed, InvalidFlow, Pivot
from tests.blocking.running import assert_same, output, pick, random_kinds, random_table, sql

SALES = pl.DataFrame({"shop": ["a", "b", "a"], "year": [10, 10, 9], "sold": [1, 2, 3], "note": ["x", "y", None]})


@pytest.mark.parametrize("seed", range(7))
def test_pivots_like_duckdb(seed, limits):
    random = Random(seed)
    rows = random_table(random, seed, random_kinds(random, seed))
    index = rows.columns[:-1]
    rows = rows.with_columns(size=pick(random, pl.Series(["s", "m", "l"]), rows.height).fill_null("s"))
    pivot = Pivot(on="size", index=index, values=pl.col("row").sum(), columns=["s", "m", "l"])
    expected = sql(f"PIVOT t ON size IN ('s', 'm', 'l') USING sum(row) GROUP BY {', '.join(index)}", t=rows)
    assert_same(output(pivot, rows, **limits), expected)


@pytest.mark.parametrize(
    ("aggregation", "in_sql"),
    [
        (pl.len(), "count(*)"),
        (pl.col("n").count(), "count(n)"),
        (pl.col("n").sum(), "coalesce(sum(n), 0)"),
        ((pl.col("n") * 2).max(), "max(n * 2)"),
        (pl.col("n").mean(), "avg(n)"),
        (pl.col("n").first(), "first(n ORDER BY place)"),
        (pl.col("n").last(), "last(n ORDER BY place)"),
        ((pl.col("n") - pl.col("n").min()).max(), "max(n) - min(n)"),
    ],
    ids=str,
)
def test_a_cell_with_no_rows_is_null_and_one_with_only_nulls_is_aggregated(aggregation, in_sql, limits):
    rows = pl.DataFrame(
        {"k": [1, 1, 1, 1, 2, 3], "on": ["a", "a", "a", None, "a", None], "n": [None, 5, 3, 1, None, 7]}
    )
    cells = f"SELECT k, coalesce(\"on\", 'null') AS heading, {in_sql} AS cell FROM t GROUP BY k, heading"
    query = f"PIVOT ({cells}) ON heading IN ('a', 'null') USING first(cell)"
    assert_same(output(Pivot("on", "k", aggregation), rows, **limits), sql(query, t=rows.with_row_index("place")))


def test_columns_are_in_the_order_of_their_values_wherever_those_first_appear(limits):
    rows = pl.select(n=pl.int_range(300)).with_columns(k=pl.col("n") % 3, on=99 - pl.col("n") // 3)
    actual = output(Pivot(on="on", index="k", values="n"), rows, **limits)
    assert actual.columns == ["k", *map(str, range(100))]
    assert actual.sort("k").select("0", "99").rows() == [(297, 0), (298, 1), (299, 2)]


def test_several_values_each_get_their_columns():
    actual = output(Pivot(on="year", index="shop", values=["sold", "note"]), SALES).sort("shop")
    assert actual.columns == ["shop", "sold_9", "sold_10", "note_9", "note_10"]
    assert actual.rows() == [("a", 3, 1, None, "x"), ("b", None, 2, None, "y")]


def test_several_aggregations_each_get_their_columns(limits):
    values = {"sold": pl.col("sold").sum(), "rows": pl.len()}
    actual = output(Pivot(on="year", index="shop", values=values), SALES, **limits).sort("shop")
    assert actual.columns == ["shop", "sold_9", "sold_10", "rows_9", "rows_10"]
    assert actual.rows() == [("a", 3, 1, 1, 1), ("b", None, 2, None, 1)]


def test_a_null_gets_a_column_too():
    rows = {"k": [1, 1], "day": [None, date(2026, 1, 2)], "n": [5, 6]}
    assert output(Pivot(on="day", index="k", values="n"), rows).to_dicts() == [{"k": 1, "2026-01-02": 6, "null": 5}]


def test_a_duration_names_its_column():
    assert output(Pivot("age", "k", "n"), {"k": [1], "age": [timedelta(hours=25)], "n": [5]}).columns == ["k", "1d 1h"]


def test_no_rows_keep_the_index_and_the_listed_columns():
    assert output(Pivot("year", "shop", "sold"), SALES.clear()).schema == {"shop": pl.String}
    assert output(Pivot("year", "shop", "sold", columns=[9]), SALES.clear()).columns == ["shop", "9"]


def test_two_rows_for_one_cell_are_an_error(limits):
    with pytest.raises(ComponentFailed, match=r"pl.col\('sold'\).sum\(\).*'shop': 'a', 'year': 10"):
        output(Pivot("year", "shop", "sold"), pl.concat([SALES, *[SALES.head(1)] * 99]), **limits)


def test_a_value_that_is_not_listed_is_an_error():
    with pytest.raises(ComponentFailed, match=r"columns= does not list.*9"):
        output(Pivot("year", "shop", "sold", columns=[10]), SALES)


@pytest.mark.parametrize("headings", [["k", "other"], ["null", None]])
def test_no_column_overwrites_another(headings):
    with pytest.raises(ComponentFailed, match="would have one name"):
        output(Pivot("on", "k", "n"), {"k": [1, 1], "on": headings, "n": [1, 2]})


def test_too_many_columns_are_refused():
    with pytest.raises(ComponentFailed, match="over 10,000 columns"):
        output(Pivot("on", "k", "n"), pl.select(on=pl.int_range(10_001), k=1, n=1))


@pytest.mark.parametrize("arguments", [(["a", "b"], "k", "n"), ("a", "a", "n"), ("a", "k", {"n": "sum"})])
def test_refuses_bad_arguments(arguments):
    with pytest.raises(InvalidFlow):
        Pivot(*arguments)
