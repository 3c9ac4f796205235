from datetime import timedelta
from decimal import Decimal
from random import Random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import (
    Aggregate,
    Blocking,
    ComponentFailed,
    CsvSource,
    Dataflow,
    InvalidFlow,
    MemoryDestination,
    MemorySource,
)
from airflow_dataflow_provider.compute.relational import Aggregator
from tests.blocking.running import KEYS, assert_same, output, pick, random_kinds, random_table, run, sql

n, x, money, word = pl.col("n"), pl.col("x"), pl.col("money"), pl.col("word")

FOLDED = {
    "count(*)": pl.len(),
    "count(n)": n.count(),
    "coalesce(sum(n), 0)": n.sum(),
    "sum(money * money)": pl.sql_expr("sum(money * money)"),
    "coalesce(sum(n) FILTER (x > 0), 0)": n.filter(x > 0).sum(),
    "avg(money)": money.mean(),
    "max(n)::BIGINT - min(n)": n.max() - n.min(),
    "min(word)": word.min(),
    "first(word ORDER BY row)": word.first(),
    "last(n ORDER BY row)": n.last(),
    "stddev_samp(x)": x.std(),
    "coalesce(bool_or(n > 0), false)": (n > 0).any(),
}
RANKED = {
    "median(x)": x.median(),
    "quantile_cont(n::DOUBLE, 0.3) + count(*)": n.quantile(0.3, "linear") + pl.len(),
    "count(DISTINCT word)": word.drop_nulls().n_unique(),
    "count(n)": n.count(),
}
OTHERS = {
    "coalesce(list(n ORDER BY row), [])": n,
    "first(word ORDER BY row) FILTER (n > 0)": word.filter(n > 0).first(),
    "max(x) - avg(x)": (x - x.mean()).max(),
    "count(*)": pl.len(),
}


def case(seed, aggregations):
    random = Random(seed)
    rows = random_table(random, seed, random_kinds(random, seed)[:2])
    by = rows.columns[:-1] if seed % 3 else []
    values = {
        "n": pl.Series([-128, -1, 0, 100, 127], dtype=pl.Int8),
        "x": pl.Series([-2.5, 0.0, 1.0, 3.25, 1e3]),
        "money": pl.Series([Decimal("1.05"), Decimal("0.19"), Decimal("-7.00")], dtype=pl.Decimal(9, 2)),
        "word": KEYS["text"],
    }
    rows = rows.with_columns(pick(random, each, rows.height).alias(name) for name, each in values.items())
    columns = ", ".join([*by, *(f'{text} AS "{text}"' for text in aggregations)])
    return rows, by, f"SELECT {columns} FROM t GROUP BY ALL"


@pytest.mark.parametrize("aggregations", [FOLDED, RANKED, OTHERS], ids=["folded", "ranked", "others"])
@pytest.mark.parametrize("seed", range(7))
def test_aggregates_like_duckdb(seed, aggregations, limits):
    rows, by, query = case(seed, aggregations)
    actual = output(Aggregate(aggregations, by=by), rows, **limits)
    assert_same(
        actual.sort(by) if by else actual, sql(query, t=rows).pipe(lambda t: t.sort(by) if by else t), ordered=True
    )
    assert actual.schema == output(Aggregate(aggregations, by=by), rows.clear()).schema


@pytest.mark.parametrize("aggregations", [FOLDED, RANKED], ids=["folded", "ranked"])
@pytest.mark.parametrize("seed", [1, 4, 5])
def test_presorted_groups_leave_in_their_order(seed, aggregations, limits):
    rows, by, query = case(seed, aggregations)
    order = {"descending": seed % 2 == 1, "nulls_last": seed > 3}
    component = Aggregate(aggregations, by=by, presorted=True, **order)
    actual = output(component, rows.sort(by, maintain_order=True, **order), **limits)
    assert component.blocking is Blocking.SEMI
    assert_same(actual, sql(query, t=rows).sort(by, **order), ordered=True)


@pytest.mark.parametrize("then", [[], [30, 30, 31], [5, 0, 30], [None, 40], list(range(31))])
@pytest.mark.parametrize("by", [["k"], ["k", "odd"]])
def test_keys_that_ascend_for_a_while_and_perhaps_no_longer(by, then, limits):
    rows = pl.DataFrame({"k": [row // 3 for row in range(91)] + then}).with_row_index("n").with_columns(odd=n % 2)
    aggregations = {"rows": pl.len(), "first": n.first(), "last": n.last()}
    assert_same(output(Aggregate(aggregations, by=by), rows, **limits), rows.group_by(by).agg(**aggregations))


@pytest.mark.parametrize("dtype", [pl.UInt64, pl.Date, pl.Time, pl.Duration("ns"), pl.Datetime("ns", "UTC"), pl.String])
def test_keys_of_any_plain_type_may_ascend(dtype):
    rows = pl.DataFrame({"k": [row // 3 + 10 for row in range(91)] + [15]}).cast({"k": dtype}).with_row_index("n")
    aggregations = {"rows": pl.len(), "last": n.last()}
    actual = output(Aggregate(aggregations, by="k"), rows, batch_rows=20, memory_limit="1KB")
    assert_same(actual, rows.group_by("k").agg(**aggregations))


def test_presorted_checks_the_order():
    with pytest.raises(ComponentFailed, match=r"not sorted by k.*'k': 1.*after.*'k': 2"):
        output(Aggregate({"rows": pl.len()}, by="k", presorted=True), {"k": [1, 2, 1]}, batch_rows=1)


@pytest.mark.parametrize(
    "expr",
    [
        *(x.quantile(quantile, "nearest") for quantile in (0.0, 0.5, 1.0)),
        *(x.quantile(0.37, method) for method in ("lower", "higher", "midpoint", "equiprobable")),
        x.cast(pl.Date).median(),
        x.cast(pl.Date).mean(),
        x.cast(pl.Decimal(9, 2)).median(),
        x.cast(pl.Float32).mean(),
        (x + 1e9).var(),
        (x / x).nan_max(),
        (x / x).max(),
        (x / x).n_unique(),
        x.last(ignore_nulls=True),
        x.null_count() - pl.len().cast(pl.Int64),
        (x > 3).sum().cast(pl.Int64),
        (x >= 0).all(ignore_nulls=False),
        x.sum().clip(upper_bound=float("inf")),
        x.sort_by(-x, nulls_last=True).first(),
        x.diff().abs().sum(),
        pl.concat_list(x, x).list.eval(pl.element().sum()).list.first().sum(),
        pl.struct(low=x.min(), high=x.max()),
        pl.selectors.float().sum(),
        pl.lit(1).sum(),
        pl.lit("constant"),
        x.map_batches(lambda values: values.sum(), pl.Float64, returns_scalar=True),
    ],
    ids=str,
)
def test_one_large_group_gives_what_polars_gives(expr, monkeypatch):
    monkeypatch.setattr("airflow_dataflow_provider.compute.relational.memory.MIN_REREAD_BYTES", 1000)
    rows = pl.DataFrame({"k": 1, "x": [None if row % 9 == 0 else float(row * 37 % 50) for row in range(199)]})
    actual = output(Aggregate({"it": expr}, by="k"), rows, batch_rows=40, memory_limit=500)
    assert_same(actual, rows.group_by("k").agg(it=expr))


def test_common_aggregations_hold_no_rows():
    rows = case(1, FOLDED)[0]
    assert Aggregator(FOLDED, ["k0"], rows.schema).only_folds
    many = pl.select(n=pl.int_range(300_000)).with_columns(k=n % 3)
    counts = run(Aggregate({"ratio": n.sum() / pl.len()}, by="k"), many, memory_limit="1MB")[1]
    assert counts.spilled_bytes == 0


@pytest.mark.parametrize("by", [None, "k"])
def test_a_sum_does_not_wrap(by, limits):
    def total(values):
        rows = pl.DataFrame({"k": 0, "n": values})
        return output(Aggregate({"total": n.sum()}, by=by), rows, **limits)["total"].item()

    assert total(pl.Series([2**31 - 1] * 30, dtype=pl.Int32)) == 30 * (2**31 - 1)
    assert total([2**62] * 20 + [-(2**62)] * 19) == 2**62
    assert total(pl.Series([2**62] * 30).cast(pl.Decimal(38, 0))) == 30 * 2**62
    assert total([timedelta(days=1)] * 30) == timedelta(days=30)
    for values in ([2**62] * 30, pl.Series([timedelta(days=36_500)] * 30, dtype=pl.Duration("ns"))):
        with pytest.raises(ComponentFailed, match=r"does not fit its integer type.*Decimal"):
            total(values)


def test_no_rows_give_one_row_without_keys_and_none_with():
    aggregations = {"rows": pl.len(), "total": n.sum(), "top": n.max()}
    empty = pl.DataFrame(schema={"k": pl.String, "n": pl.Int32})
    assert output(Aggregate(aggregations), empty).rows() == [(0, 0, None)]
    assert_frame_equal(
        output(Aggregate(aggregations, by="k"), empty),
        pl.DataFrame(schema={"k": pl.String, "rows": pl.Int64, "total": pl.Int64, "top": pl.Int32}),
    )


@pytest.mark.parametrize("has_header", [False, True])
def test_no_rows_give_one_row_where_the_types_are_not_known(has_header, tmp_path):
    (tmp_path / "in.csv").write_text("n,word\n")
    source = CsvSource(tmp_path / "in.csv") if has_header else MemorySource([])
    totals = Aggregate({"rows": pl.len(), "total": n.sum(), "longest": word.str.len_chars().max()})
    kept = source >> totals >> MemoryDestination()
    Dataflow(kept).run()
    assert kept.rows == [{"rows": 0, "total": 0, "longest": None}]


@pytest.mark.parametrize(
    ("aggregations", "arguments", "message"),
    [
        ({"total": "sum(n)"}, {}, "pl.sql_expr"),
        ({"k": pl.len()}, {"by": "k"}, "both a key and an aggregation"),
        ({"rows": pl.len()}, {"by": n % 2}, "DerivedColumn"),
        ({"rows": pl.len()}, {"presorted": True}, "needs by="),
        ({"rows": pl.len()}, {"by": "k", "descending": True}, "add a Sort"),
    ],
)
def test_refuses_bad_arguments(aggregations, arguments, message):
    with pytest.raises(InvalidFlow, match=message):
        Aggregate(aggregations, **arguments)


@pytest.mark.parametrize(("expr", "message"), [(x.sum(), "no column 'x'"), (pl.all().sum(), "must be one column")])
def test_names_what_is_wrong_with_an_aggregation(expr, message):
    with pytest.raises(ComponentFailed, match=message):
        output(Aggregate({"it": expr}), {"a": [1], "b": [2]})
