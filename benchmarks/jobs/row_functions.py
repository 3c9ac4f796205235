"""The lineitem job as a Python row function, on 500,000 rows from CSV to CSV, beside Bytewax and petl."""

from __future__ import annotations

import contextlib
import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

from benchmarks import tpch
from benchmarks.harness import Job, Target, import_csv_reader

ROWS = 500_000
LINEITEM = tpch.DATA / "sf1" / f"lineitem_{ROWS}.csv"
USED = ["l_quantity", "l_extendedprice", "l_discount", "l_tax"]


@contextlib.contextmanager
def prepare() -> Iterator[None]:
    tpch.table("part", "csv")
    if not LINEITEM.exists():
        with tpch.table("lineitem", "csv").open("rb") as lines:
            LINEITEM.write_bytes(b"".join(itertools.islice(lines, ROWS + 1)))
    yield


def price(row):
    if row["l_quantity"] <= 5:
        return None
    row["net"] = net = row["l_extendedprice"] * (1 - row["l_discount"])
    row["gross"] = net * (1 + row["l_tax"])
    return row


def flow_with(columns):
    def contender(output: Path):
        from airflow_dataflow_provider import CsvDestination, CsvSource, Dataflow, Lookup, RowTransformation

        import_csv_reader()

        def work():
            brands = Lookup(on={"l_partkey": "p_partkey"})
            CsvSource(tpch.table("part", "csv"), columns=["p_partkey", "p_brand"]) >> brands.reference
            lines = CsvSource(LINEITEM)
            lines >> RowTransformation(price, columns=columns) >> brands >> CsvDestination(output / "out.csv")
            Dataflow(lines).run()

        return work

    return contender


def _brands() -> dict[str, str]:
    with tpch.table("part", "csv").open(newline="") as file:
        rows = csv.reader(file)
        header = next(rows)
        key, brand = header.index("p_partkey"), header.index("p_brand")
        return {row[key]: row[brand] for row in rows}


def bytewax(output: Path):
    """One step for all the work, and only the numbers that it needs are parsed."""
    import bytewax.operators as op
    from bytewax.connectors.files import CSVSource
    from bytewax.dataflow import Dataflow
    from bytewax.outputs import DynamicSink, StatelessSinkPartition
    from bytewax.testing import run_main

    class Partition(StatelessSinkPartition):
        def __init__(self):
            self.file = (output / "out.csv").open("w", newline="")
            self.writer = csv.writer(self.file)
            self.started = False

        def write_batch(self, items):
            if items and not self.started:
                self.writer.writerow(items[0])
                self.started = True
            self.writer.writerows(map(dict.values, items))

        def close(self):
            self.file.close()

    class Sink(DynamicSink):
        def build(self, step_id, worker_index, worker_count):
            return Partition()

    def work():
        brands = _brands()

        def step(row):
            if int(row["l_quantity"]) <= 5:
                return None
            row["net"] = net = float(row["l_extendedprice"]) * (1 - float(row["l_discount"]))
            row["gross"] = net * (1 + float(row["l_tax"]))
            row["p_brand"] = brands[row["l_partkey"]]
            return row

        flow = Dataflow("lineitem")
        op.output("write", op.filter_map("price", op.input("read", flow, CSVSource(LINEITEM)), step), Sink())
        run_main(flow)

    return work


def petl(output: Path):
    """One `rowmapmany`, which is faster than a chain of `select`, `addfield` and `hashjoin`."""
    import petl as etl

    def work():
        brands = _brands()

        def step(row):
            if int(row["l_quantity"]) > 5:
                net = float(row["l_extendedprice"]) * (1 - float(row["l_discount"]))
                yield (*row, net, net * (1 + float(row["l_tax"])), brands[row["l_partkey"]])

        lines = etl.fromcsv(str(LINEITEM))
        etl.rowmapmany(lines, step, header=[*lines.header(), "net", "gross", "p_brand"]).tocsv(str(output / "out.csv"))

    return work


def digest(output: Path, _returned):
    import polars as pl

    written = pl.read_csv(output / "out.csv")
    totals = written.select(
        pl.len(),
        pl.col("net", "gross", "l_extendedprice").sum(),
        pl.col("p_brand").str.slice(-2).cast(pl.Int64).dot("l_linenumber"),
        pl.col("l_comment").str.len_bytes().sum(),
        pl.col("l_shipdate").max(),
    )
    return [written.columns, *totals.row(0)]


JOBS = [
    Job(
        name,
        {"flow": flow_with(columns), "bytewax": bytewax, "petl": petl},
        digest,
        targets=[Target(["bytewax", "petl"], 1 / times_as_fast)],
        prepare=prepare,
    )
    for name, columns, times_as_fast in [("whole_rows", None, 3), ("four_columns", USED, 8)]
]
