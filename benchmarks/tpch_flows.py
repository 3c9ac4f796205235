"""Six TPC-H queries as flows. Each takes a function from a table's name to its file, and returns its last step."""

from datetime import date
from decimal import Decimal

import polars as pl

from airflow_dataflow_provider import Aggregate, DerivedColumn, Filter, Join, Limit, Lookup, ParquetSource, Select, Sort

col = pl.col
REVENUE = col("l_extendedprice") * (1 - col("l_discount"))
PRICES = ["l_extendedprice", "l_discount"]


def join(left, right, on, how="inner"):
    joined = Join(on=on, how=how)
    left >> joined.left
    right >> joined.right
    return joined


def within(column, start, end):
    return col(column).is_between(start, end, closed="left")


def q1(path):
    keys = ["l_returnflag", "l_linestatus"]
    shipped = col("l_shipdate") <= date(1998, 9, 2)
    totals = {
        "sum_qty": col("l_quantity").sum(),
        "sum_base_price": col("l_extendedprice").sum(),
        "sum_disc_price": col("net").sum(),
        "sum_charge": (col("net") * (1 + col("l_tax"))).sum(),
        "avg_qty": col("l_quantity").mean(),
        "avg_price": col("l_extendedprice").mean(),
        "avg_disc": col("l_discount").mean(),
        "count_order": pl.len(),
    }
    lines = ParquetSource(path("lineitem"), columns=[*keys, *PRICES, "l_quantity", "l_tax"], filter=shipped)
    return lines >> DerivedColumn({"net": REVENUE}) >> Aggregate(totals, by=keys) >> Sort(keys)


def q3(path):
    day, keys = date(1995, 3, 15), ["l_orderkey", "o_orderdate", "o_shippriority"]
    customers = ParquetSource(path("customer"), columns=["c_custkey"], filter=col("c_mktsegment") == "BUILDING")
    orders = ParquetSource(
        path("orders"), columns=["o_orderkey", "o_custkey", *keys[1:]], filter=col("o_orderdate") < day
    )
    lines = ParquetSource(path("lineitem"), columns=["l_orderkey", *PRICES], filter=col("l_shipdate") > day)
    return (
        join(lines, join(orders, customers, {"o_custkey": "c_custkey"}, "semi"), {"l_orderkey": "o_orderkey"})
        >> Aggregate({"revenue": REVENUE.sum()}, by=keys)
        >> Sort(["revenue", "o_orderdate"], descending=[True, False])
        >> Limit(10)
        >> Select(["l_orderkey", "revenue", "o_orderdate", "o_shippriority"])
    )


def q5(path):
    asia = ParquetSource(path("region"), columns=["r_regionkey"], filter=col("r_name") == "ASIA")
    nations = ParquetSource(path("nation"), columns=["n_nationkey", "n_regionkey", "n_name"])
    nations = join(nations, asia, {"n_regionkey": "r_regionkey"}, "semi")
    customers = ParquetSource(path("customer"), columns=["c_custkey", "c_nationkey"])
    customers = join(customers, nations, {"c_nationkey": "n_nationkey"})
    in_1994 = within("o_orderdate", date(1994, 1, 1), date(1995, 1, 1))
    orders = ParquetSource(path("orders"), columns=["o_orderkey", "o_custkey"], filter=in_1994)
    lines = ParquetSource(path("lineitem"), columns=["l_orderkey", "l_suppkey", *PRICES])
    lines = join(lines, join(orders, customers, {"o_custkey": "c_custkey"}), {"l_orderkey": "o_orderkey"})
    suppliers = ParquetSource(path("supplier"), columns=["s_suppkey", "s_nationkey"])
    return (
        join(lines, suppliers, {"l_suppkey": "s_suppkey", "c_nationkey": "s_nationkey"})
        >> Aggregate({"revenue": REVENUE.sum()}, by="n_name")
        >> Sort("revenue", descending=True)
    )


def q6(path):
    wanted = (
        within("l_shipdate", date(1994, 1, 1), date(1995, 1, 1))
        & col("l_discount").is_between(Decimal("0.05"), Decimal("0.07"))
        & (col("l_quantity") < 24)
    )
    lines = ParquetSource(path("lineitem"), columns=PRICES, filter=wanted)
    return lines >> Aggregate({"revenue": (col("l_extendedprice") * col("l_discount")).sum()})


def q10(path):
    in_quarter = within("o_orderdate", date(1993, 10, 1), date(1994, 1, 1))
    orders = ParquetSource(path("orders"), columns=["o_orderkey", "o_custkey"], filter=in_quarter)
    lines = ParquetSource(path("lineitem"), columns=["l_orderkey", *PRICES], filter=col("l_returnflag") == "R")
    losses = join(lines, orders, {"l_orderkey": "o_orderkey"}) >> Aggregate({"revenue": REVENUE.sum()}, by="o_custkey")
    nation = Lookup(on={"c_nationkey": "n_nationkey"}, columns=["n_name"])
    ParquetSource(path("nation")) >> nation.reference
    return (
        join(ParquetSource(path("customer")), losses, {"c_custkey": "o_custkey"})
        >> nation
        >> Sort("revenue", descending=True)
        >> Limit(20)
        >> Select(["c_custkey", "c_name", "revenue", "c_acctbal", "n_name", "c_address", "c_phone", "c_comment"])
    )


def q12(path):
    late = (col("l_shipdate") < col("l_commitdate")) & (col("l_commitdate") < col("l_receiptdate"))
    in_1994 = within("l_receiptdate", date(1994, 1, 1), date(1995, 1, 1))
    lines = ParquetSource(path("lineitem"), columns=["l_orderkey", "l_shipmode"], filter=late & in_1994)
    orders = ParquetSource(path("orders"), columns=["o_orderkey", "o_orderpriority"])
    urgent = col("o_orderpriority").is_in(["1-URGENT", "2-HIGH"])
    return (
        join(orders, lines >> Filter(col("l_shipmode").is_in(["MAIL", "SHIP"])), {"o_orderkey": "l_orderkey"})
        >> Aggregate({"high_line_count": urgent.sum(), "low_line_count": (~urgent).sum()}, by="l_shipmode")
        >> Sort("l_shipmode")
    )


FLOWS = {1: q1, 3: q3, 5: q5, 6: q6, 10: q10, 12: q12}
