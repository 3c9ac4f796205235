"""The components that match, order or group rows."""

import polars as pl

import airflow_dataflow_provider as flows
from benchmarks.width.case import Case, both_sides, chain

TOTALS = {"rows": pl.len().cast(pl.Int64), "total": pl.col("c0").sum(), "most": pl.col("c1").max()}
EXACT_TOTALS = TOTALS | {"total": pl.col("c0").cast(pl.Int128).sum().cast(pl.Int64)}
"""As in a flow, the sum fails where it would wrap."""
RANKS = {"middle": pl.col("c0").median(), "kinds": pl.col("c1").n_unique().cast(pl.Int64)}


def matching(tables):
    def lookup():
        component = chain(tables.rows, flows.Lookup("key", default=None))
        chain(tables.reference) >> component.reference
        return component

    def joined(how, **options):
        return tables.rows.lazy().join(tables.reference.lazy(), "key", how, **options)

    def join(how):
        return Case(
            lambda: both_sides(tables.rows, tables.reference, flows.Join("key", how)),
            lambda: joined(how, coalesce=True),
            ordered=False,
            sql=f"FROM rows {how} JOIN reference USING (key)",
            reads=["rows", "reference"],
        )

    def merge_join(how):
        def by_hand():
            left, right = _checked(tables.sorted_rows), _checked(tables.sorted_reference)
            return left.join(right, "key", how, maintain_order="left_right")

        return Case(
            lambda: both_sides(tables.sorted_rows, tables.sorted_reference, flows.MergeJoin("key", how)), by_hand
        )

    return {
        "lookup": Case(lookup, lambda: joined("left", maintain_order="left", validate="m:1")),
        "join": join("inner"),
        "join_full": join("full"),
        "merge_join": merge_join("inner"),
        "merge_join_left": merge_join("left"),
        "merge": Case(
            lambda: both_sides(*tables.sorted_halves, flows.Merge("key")),
            lambda: pl.LazyFrame.merge_sorted(*map(_checked, tables.sorted_halves), "key", maintain_order=True),
        ),
    }


def blocking(tables):
    rows = tables.rows

    def one(make, by_hand, sql=None, ordered=False):
        return Case(lambda: chain(rows, make()), by_hand, ordered, sql)

    def running(frame):
        return frame.with_columns(so_far=pl.col("c0").cum_sum())

    def pivot():
        return chain(rows, flows.DerivedColumn({"on": pl.col("id") % 4}), flows.Pivot("on", "key", pl.col("c0").max()))

    def pivot_by_hand():
        cells = rows.with_columns(on=pl.col("id") % 4)
        return cells.lazy().pivot("on", cells["on"].unique().sort(), index="key", values="c0", aggregate_function="max")

    return {
        "sort": one(
            lambda: flows.Sort("key"),
            lambda: rows.lazy().sort("key", maintain_order=True),
            "FROM rows ORDER BY key NULLS FIRST, id",
            ordered=True,
        ),
        "distinct": one(flows.Distinct, lambda: rows.lazy().unique(), "SELECT DISTINCT * FROM rows"),
        "distinct_on": one(
            lambda: flows.Distinct("key"),
            lambda: rows.lazy().unique("key", keep="first"),
            "FROM rows WHERE id IN (SELECT min(id) FROM rows GROUP BY key)",
        ),
        "aggregate": one(
            lambda: flows.Aggregate(TOTALS, "key"),
            lambda: rows.lazy().group_by("key").agg(**EXACT_TOTALS),
            "SELECT key, count(*) AS rows, coalesce(sum(c0), 0)::BIGINT total, max(c1) most FROM rows GROUP BY key",
        ),
        "aggregate_ranks": one(
            lambda: flows.Aggregate(RANKS, "key"),
            lambda: rows.lazy().group_by("key").agg(**RANKS),
            "SELECT key, median(c0) AS middle, count(DISTINCT coalesce(c1, -1)) AS kinds FROM rows GROUP BY key",
        ),
        "aggregate_all": one(lambda: flows.Aggregate(TOTALS), lambda: rows.lazy().select(**EXACT_TOTALS)),
        "aggregate_presorted": Case(
            lambda: chain(tables.sorted_rows, flows.Aggregate(TOTALS, "key", presorted=True)),
            lambda: _checked(tables.sorted_rows).group_by("key", maintain_order=True).agg(**EXACT_TOTALS),
        ),
        "pivot": Case(pivot, pivot_by_hand, False, "PIVOT rows ON (id % 4) IN (0, 1, 2, 3) USING max(c0) GROUP BY key"),
        "block_transformation": one(
            lambda: flows.BlockTransformation(running), lambda: running(rows.lazy()), ordered=True
        ),
    }


def _checked(rows):
    """The components check the order of their inputs, where Polars would trust it."""
    if (rows["key"].head(-1) > rows["key"].tail(-1)).any():
        raise ValueError("The rows are not sorted.")
    return rows.lazy().set_sorted("key")
