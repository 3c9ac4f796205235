"""The headline job: TPC-H lineitem from CSV, a filter, two derived columns, a lookup in part, and snappy Parquet."""

import contextlib
import datetime

from benchmarks import tpch
from benchmarks.harness import OURS, Job, Target, import_late_modules

LAST_DAY = datetime.date(1998, 9, 2)
PART_COLUMNS = ["p_brand", "p_type"]


def lineitem():
    return str(tpch.table("lineitem", "csv"))


def part():
    return str(tpch.table("part", "csv"))


def derived(pl):
    net = pl.col("l_extendedprice") * (1 - pl.col("l_discount"))
    return {"net": net, "charge": net * (1 + pl.col("l_tax"))}


def flow(paths):
    def contender(output):
        import polars as pl

        from airflow_dataflow_provider import CsvSource, Dataflow, DerivedColumn, Filter, Lookup, ParquetDestination

        import_late_modules()
        items = CsvSource(paths(output))
        parts = Lookup(on={"l_partkey": "p_partkey"}, columns=PART_COLUMNS)
        CsvSource(part()) >> parts.reference
        (
            items
            >> Filter(pl.col("l_shipdate") <= LAST_DAY)
            >> DerivedColumn(derived(pl))
            >> parts
            >> ParquetDestination(output / "out.parquet", compression="snappy")
        )
        return Dataflow(items).run

    return contender


def with_polars(paths):
    def contender(output):
        import polars as pl

        items = paths(output)
        return lambda: (
            pl.scan_csv(items, try_parse_dates=True)
            .filter(pl.col("l_shipdate") <= LAST_DAY)
            .with_columns(**derived(pl))
            .join(
                pl.scan_csv(part()).select("p_partkey", *PART_COLUMNS),
                left_on="l_partkey",
                right_on="p_partkey",
                how="left",
                maintain_order="left",
            )
            .sink_parquet(output / "out.parquet", compression="snappy")
        )

    return contender


def with_duckdb(output):
    import duckdb

    query = f"""
        COPY (
            SELECT item.*, l_extendedprice * (1 - l_discount) AS net, net * (1 + l_tax) AS charge, p_brand, p_type
            FROM read_csv('{lineitem()}') item LEFT JOIN read_csv('{part()}') ON l_partkey = p_partkey
            WHERE l_shipdate <= DATE '{LAST_DAY}'
        ) TO '{output / "out.parquet"}' (FORMAT parquet, COMPRESSION snappy)"""
    return lambda: duckdb.execute(query)


def with_pandas(output):
    import pandas as pd

    def work():
        items = pd.read_csv(lineitem(), engine="pyarrow", dtype_backend="pyarrow")
        parts = pd.read_csv(part(), engine="pyarrow", dtype_backend="pyarrow", usecols=["p_partkey", *PART_COLUMNS])
        items = items[items["l_shipdate"] <= LAST_DAY]
        net = items["l_extendedprice"] * (1 - items["l_discount"])
        items = items.assign(net=net, charge=net * (1 + items["l_tax"]))
        items = items.merge(parts.rename(columns={"p_partkey": "l_partkey"}), on="l_partkey", how="left")
        items.to_parquet(output / "out.parquet", compression="snappy", index=False)

    return work


def digest(output, _):
    import duckdb

    totals = """count(*), sum(l_orderkey)::DOUBLE, sum(net), sum(charge), max(l_receiptdate)::VARCHAR,
        sum(length(l_comment))::DOUBLE, sum(hash(l_partkey, p_brand, p_type) % 1000)::DOUBLE"""
    rows = duckdb.read_parquet(str(output / "out.parquet"))
    return [rows.columns, list(rows.aggregate(totals).fetchall()[0])]


def once(_):
    return lineitem()


def ten_times(output):
    links = [output / f"lineitem_{number}.csv" for number in range(10)]
    for link in links:
        link.symlink_to(lineitem())
    return links


@contextlib.contextmanager
def tables():
    yield lineitem(), part()


JOBS = [
    Job(
        "lineitem",
        {OURS: flow(once), "polars": with_polars(once), "duckdb": with_duckdb, "pandas": with_pandas},
        digest,
        [Target(["polars", "duckdb"], 1.1)],
        max_megabytes=500,
        prepare=tables,
    ),
    Job(
        "lineitem_ten_times",
        {OURS: flow(ten_times), "polars": with_polars(ten_times)},
        digest,
        [Target(["polars"], 1.1)],
        max_megabytes=500,
        prepare=tables,
        rounds=1,
        long=True,
    ),
]
