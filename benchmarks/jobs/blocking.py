"""Sort, Aggregate, Distinct and Join on TPC-H's lineitem, from Parquet to Parquet."""

import contextlib
from functools import partial

from benchmarks import tpch
from benchmarks.harness import OURS, Job, Target

TIGHT, AMPLE = "300MB", "16GB"
SORT_KEYS = ["l_shipdate", "l_orderkey", "l_linenumber"]
QUERIES = {
    "sort": f"FROM lineitem ORDER BY {', '.join(SORT_KEYS)}",
    "aggregate": """SELECT l_orderkey, count(*) AS lines, sum(l_quantity) AS quantity,
        sum(l_extendedprice) AS price, max(l_shipdate) AS shipped FROM lineitem GROUP BY l_orderkey""",
    "distinct": "SELECT DISTINCT * FROM lineitem",
    "join": "SELECT * EXCLUDE (o_orderkey) FROM lineitem JOIN orders ON l_orderkey = o_orderkey",
}


def _aggregations():
    import polars as pl

    return {
        "lines": pl.len(),
        "quantity": pl.col("l_quantity").sum(),
        "price": pl.col("l_extendedprice").sum(),
        "shipped": pl.col("l_shipdate").max(),
    }


def _table(name, scale, scattered=False):
    """TPC-H's lines come in the order of their key. `scattered` gives them in that of their parts."""
    path = tpch.table(name, scale=scale)
    if not scattered or name != "lineitem":
        return path
    if not (target := path.with_stem("lineitem_scattered")).exists():
        import polars as pl

        pl.scan_parquet(path).sort("l_partkey").sink_parquet(part := target.with_suffix(".part"), compression="snappy")
        part.rename(target)
    return target


def flow(job, scale, limit, folder, scattered=False):
    import msgspec  # noqa: F401  A run imports these on first use, and no contender's imports are timed.
    import pyarrow  # noqa: F401

    from airflow_dataflow_provider import Aggregate, Dataflow, Distinct, Join, ParquetDestination, ParquetSource, Sort

    lineitem = partial(ParquetSource, _table("lineitem", scale, scattered))
    if job == "sort":
        last = lineitem() >> Sort(SORT_KEYS)
    elif job == "aggregate":
        columns = ["l_orderkey", "l_quantity", "l_extendedprice", "l_shipdate"]
        last = lineitem(columns=columns) >> Aggregate(_aggregations(), by="l_orderkey")
    elif job == "distinct":
        last = lineitem() >> Distinct()
    else:
        last = Join(on={"l_orderkey": "o_orderkey"})
        lineitem() >> last.left
        ParquetSource(tpch.table("orders", scale=scale)) >> last.right
    return Dataflow(last >> ParquetDestination(folder / "out.parquet"), memory_limit=limit, spill_dir=folder).run


def with_duckdb(job, scale, folder, scattered=False):
    import duckdb

    # At ten times the rows it runs out of memory under the flow's limit, and for DISTINCT under 1GB too.
    limit = TIGHT if scale == 1 else "1GB" if job in ("sort", "aggregate") else "8GB"
    settings = {"memory_limit": limit, "temp_directory": str(folder), "preserve_insertion_order": False}
    connection = duckdb.connect(config=settings | {"autoinstall_known_extensions": False})
    for name in ("lineitem", "orders"):
        connection.read_parquet(str(_table(name, scale, scattered))).create_view(name)
    return lambda: connection.sql(QUERIES[job]).write_parquet(str(folder / "out.parquet"), compression="snappy")


def with_polars(job, folder):
    import polars as pl

    lineitem, orders = (pl.scan_parquet(tpch.table(name)) for name in ("lineitem", "orders"))
    query = {
        "sort": lineitem.sort(SORT_KEYS, maintain_order=True),
        "aggregate": lineitem.group_by("l_orderkey").agg(**_aggregations()),
        "distinct": lineitem.unique(),
        "join": lineitem.join(orders, left_on="l_orderkey", right_on="o_orderkey"),
    }[job]
    return lambda: query.sink_parquet(folder / "out.parquet", compression="snappy", maintain_order=job == "sort")


def digest(job, folder, _):
    """The columns, and a checksum of the rows, which for a sort takes in their places."""
    import polars as pl

    rows = pl.scan_parquet(folder / "out.parquet").with_columns(pl.selectors.integer().cast(pl.Int64))
    rows = rows.with_row_index() if job == "sort" else rows
    checksum = rows.select(pl.len(), checksum=(pl.struct(pl.all()).hash() // 2**32).sum()).collect(engine="streaming")
    return [rows.collect_schema().names(), *checksum.row(0)]


@contextlib.contextmanager
def _tables(scale, scattered=False):
    yield [_table(name, scale, scattered) for name in ("lineitem", "orders")]


def _under_a_limit(job, scale, scattered=False):
    return Job(
        job + "_scattered" * scattered + "_300MB" + ("" if scale == 1 else f"_x{scale}"),
        {
            OURS: partial(flow, job, scale, TIGHT, scattered=scattered),
            "duckdb": partial(with_duckdb, job, scale, scattered=scattered),
        },
        partial(digest, job),
        [Target(["duckdb"], 1.5)],
        max_megabytes=750,
        prepare=partial(_tables, scale, scattered),
        rounds=3 if scale == 1 else 1,
        long=scale > 1,
    )


def _with_memory_to_spare(job):
    contenders = {OURS: partial(flow, job, 1, AMPLE), "polars": partial(with_polars, job)}
    return Job(job, contenders, partial(digest, job), [Target(["polars"], 1.3)], prepare=partial(_tables, 1))


JOBS = [
    *(_under_a_limit(job, scale) for scale in (1, 10) for job in QUERIES),
    *(_under_a_limit(job, 1, scattered=True) for job in ("aggregate", "distinct", "join")),
    *map(_with_memory_to_spare, QUERIES),
]
