"""Flows as users write them, with no `columns=` or `filter=`, beside lazy Polars and DuckDB."""

import contextlib
import datetime
import functools
from functools import partial

from benchmarks import tpch
from benchmarks.harness import OURS, Job, Target, import_late_modules

LAST_DAY = datetime.date(1998, 9, 2)
WIDTH, WIDE_ROWS = 800, 100_000
STEPS, CHAIN_ROWS = 200, 1_000_000
SNAPPY = "(FORMAT parquet, COMPRESSION snappy)"


def modules():
    import polars as pl

    import airflow_dataflow_provider as df

    import_late_modules()
    return pl, df


def in_duckdb(query):
    def contender(output):
        import duckdb

        database = duckdb.connect(config={"autoinstall_known_extensions": False})
        sql = query(output / "out.parquet")
        return lambda: database.execute(sql).fetchall()

    return contender


def totals(pl):
    return {"net": pl.col("net").sum(), "lines": pl.len()}


def totals_flow(kind, _):
    pl, df = modules()
    kept = (
        (df.CsvSource if kind == "csv" else df.ParquetSource)(tpch.table("lineitem", kind))
        >> df.Filter(pl.col("l_shipdate") <= LAST_DAY)
        >> df.DerivedColumn({"net": pl.col("l_extendedprice") * (1 - pl.col("l_discount"))})
        >> df.Aggregate(totals(pl), by="l_returnflag")
        >> df.MemoryDestination()
    )
    return lambda: df.Dataflow(kept).run() and kept.frame.rows()


def totals_polars(kind, _):
    import polars as pl

    path, price = tpch.table("lineitem", kind), pl.col("l_extendedprice")
    rows = pl.scan_csv(path, try_parse_dates=True) if kind == "csv" else pl.scan_parquet(path)
    price = price if kind == "csv" else price.cast(pl.Decimal(38, 4))  # Or Polars would round the product.
    rows = rows.filter(pl.col("l_shipdate") <= LAST_DAY).with_columns(net=price * (1 - pl.col("l_discount")))
    return lambda: rows.group_by("l_returnflag").agg(**totals(pl)).collect().rows()


def totals_sql(kind, _):
    return f"""SELECT l_returnflag, sum(l_extendedprice * (1 - l_discount)), count(*)
        FROM '{tpch.table("lineitem", kind)}' WHERE l_shipdate <= DATE '{LAST_DAY}' GROUP BY 1"""


def wide_file():
    import polars as pl

    path, number = tpch.DATA / f"columns_{WIDTH}.parquet", pl.int_range(WIDE_ROWS)
    if not path.exists():
        values = [(number.hash(seed) % 1000).cast(pl.Int64) for seed in range(WIDTH)]
        kinds = (lambda n: n, lambda n: n, lambda n: n / 8, lambda n: pl.format("code {}", n))
        path.parent.mkdir(exist_ok=True)
        pl.select(**{f"c{at}": kinds[at % 4](each) for at, each in enumerate(values)}).write_parquet(path)
    return path


def wide_flow(output):
    pl, df = modules()
    kept = df.ParquetSource(wide_file()) >> df.Filter(pl.col("c0") >= 100)
    return df.Dataflow(kept >> df.ParquetDestination(output / "out.parquet")).run


def wide_polars(output):
    import polars as pl

    kept = pl.scan_parquet(wide_file()).filter(pl.col("c0") >= 100)
    return lambda: kept.sink_parquet(output / "out.parquet", compression="snappy")


def orders_flow(output):
    _, df = modules()
    lookup = df.Lookup(on={"o_custkey": "c_custkey"})
    (
        df.CsvSource(tpch.table("customer", "csv"))
        >> df.Select(["c_custkey", "c_name", "c_mktsegment"])
        >> lookup.reference
    )
    orders = df.CsvSource(tpch.table("orders", "csv"))
    return df.Dataflow(orders >> lookup >> df.ParquetDestination(output / "out.parquet")).run


def orders_polars(output):
    import polars as pl

    customers = pl.scan_csv(tpch.table("customer", "csv")).select("c_custkey", "c_name", "c_mktsegment")
    orders = pl.scan_csv(tpch.table("orders", "csv"), try_parse_dates=True)
    joined = orders.join(customers, left_on="o_custkey", right_on="c_custkey", how="left", maintain_order="left")
    return lambda: joined.sink_parquet(output / "out.parquet", compression="snappy")


def orders_sql(path):
    return f"""COPY (SELECT orders.*, c_name, c_mktsegment FROM '{tpch.table("orders", "csv")}' orders
        LEFT JOIN '{tpch.table("customer", "csv")}' ON o_custkey = c_custkey) TO '{path}' {SNAPPY}"""


def chain_parts(pl, rows):
    """No two steps are the same."""
    return pl.select(id=pl.int_range(rows), n=pl.int_range(rows) % 1000), [pl.col("n") + at for at in range(STEPS)]


def chain_flow(rows, _):
    pl, df = modules()
    frame, steps = chain_parts(pl, rows)
    last = functools.reduce(lambda last, n: last >> df.DerivedColumn({"n": n}), steps, df.MemorySource(frame))
    flow = df.Dataflow(kept := last >> df.MemoryDestination())
    return lambda: flow.run() and kept.frame


def chain_polars(rows, _):
    import polars as pl

    frame, steps = chain_parts(pl, rows)
    return lambda: functools.reduce(lambda last, n: last.with_columns(n=n), steps, frame.lazy()).collect()


def file_digest(output, _):
    import polars as pl

    rows = pl.read_parquet(output / "out.parquet")
    return [rows.columns, rows.height, (rows.hash_rows() // 2**32).sum()]


@contextlib.contextmanager
def files():
    yield tpch.table("lineitem"), wide_file(), [tpch.table(name, "csv") for name in ("lineitem", "orders", "customer")]


JOBS = [
    *(
        Job(
            f"totals_{kind}",
            {
                OURS: partial(totals_flow, kind),
                "polars": partial(totals_polars, kind),
                "duckdb": in_duckdb(partial(totals_sql, kind)),
            },
            lambda _, rows: sorted(rows),
            [Target(["polars"], ratio)],
            prepare=files,
        )
        for kind, ratio in {"parquet": 1.3, "csv": 1.5}.items()
    ),
    Job(
        "wide_copy",
        {
            OURS: wide_flow,
            "polars": wide_polars,
            "duckdb": in_duckdb(lambda path: f"COPY (FROM '{wide_file()}' WHERE c0 >= 100) TO '{path}' {SNAPPY}"),
        },
        file_digest,
        [Target(["polars"], 1.2)],
        prepare=files,
    ),
    Job(
        "orders_lookup",
        {OURS: orders_flow, "polars": orders_polars, "duckdb": in_duckdb(orders_sql)},
        file_digest,
        [Target(["polars"], 1.1)],
        prepare=files,
    ),
    Job(
        "chain",
        {OURS: partial(chain_flow, CHAIN_ROWS), "polars": partial(chain_polars, CHAIN_ROWS)},
        lambda _, frame: frame.sum().row(0),
        [Target(["polars"], 1.3)],
    ),
]
