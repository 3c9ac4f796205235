"""TPC-H queries 1 and 6 over Parquet, against Polars with the same exact decimal products."""

import contextlib
from datetime import date
from decimal import Decimal
from functools import partial

from benchmarks import tpch
from benchmarks.harness import OURS, Job, Target


def flow(number, folder):
    import msgspec  # noqa: F401  A run imports these on first use, and no contender's imports are timed.
    import pyarrow  # noqa: F401

    from airflow_dataflow_provider import Dataflow, MemoryDestination
    from benchmarks.tpch_flows import FLOWS

    kept = FLOWS[number](tpch.table) >> MemoryDestination()

    def work():
        Dataflow(kept).run()
        return kept.frame

    return work


def polars_q1(folder):
    import polars as pl

    # Polars rounds a product to its wider factor's scale, so one factor is widened first.
    net = pl.col("l_extendedprice").cast(pl.Decimal(38, 4)) * (1 - pl.col("l_discount"))
    return (
        pl.scan_parquet(tpch.table("lineitem"))
        .filter(pl.col("l_shipdate") <= date(1998, 9, 2))
        .with_columns(net=net)
        .group_by("l_returnflag", "l_linestatus")
        .agg(
            sum_qty=pl.col("l_quantity").sum(),
            sum_base_price=pl.col("l_extendedprice").sum(),
            sum_disc_price=pl.col("net").sum(),
            sum_charge=(pl.col("net").cast(pl.Decimal(38, 6)) * (1 + pl.col("l_tax"))).sum(),
            avg_qty=pl.col("l_quantity").mean(),
            avg_price=pl.col("l_extendedprice").mean(),
            avg_disc=pl.col("l_discount").mean(),
            count_order=pl.len(),
        )
        .sort("l_returnflag", "l_linestatus")
        .collect
    )


def polars_q6(folder):
    import polars as pl

    return (
        pl.scan_parquet(tpch.table("lineitem"))
        .filter(
            pl.col("l_shipdate").is_between(date(1994, 1, 1), date(1995, 1, 1), closed="left"),
            pl.col("l_discount").is_between(Decimal("0.05"), Decimal("0.07")),
            pl.col("l_quantity") < 24,
        )
        .select(revenue=(pl.col("l_extendedprice").cast(pl.Decimal(38, 4)) * pl.col("l_discount")).sum())
        .collect
    )


@contextlib.contextmanager
def _lineitem():
    yield tpch.table("lineitem")


JOBS = [
    Job(
        f"q{number}",
        {OURS: partial(flow, number), "polars": peer},
        lambda _, frame: frame.rows(),
        [Target(["polars"], 1.5)],
        prepare=_lineitem,
    )
    for number, peer in {1: polars_q1, 6: polars_q6}.items()
]
