"""The 22 TPC-H queries as flows, written plainly. Each takes a function from a table's name to a new source of it."""

from datetime import date
from decimal import Decimal

import polars as pl

from airflow_dataflow_provider import Aggregate, DerivedColumn, Distinct, Filter, Join, Limit, Rename, Select, Sort

col = pl.col
REVENUE = col("l_extendedprice") * (1 - col("l_discount"))
IS_LATE = col("l_commitdate") < col("l_receiptdate")


def join(left, right, on=None, how="inner"):
    joined = Join(on=on, how=how)
    left >> joined.left
    right >> joined.right
    return joined


def within(column, start, end):
    return col(column).is_between(start, end, closed="left")


def ratio(part, whole):
    return part.cast(pl.Float64) / whole.cast(pl.Float64)


def nations_of(table, region):
    regions = table("region") >> Filter(col("r_name") == region)
    return join(table("nation"), regions, {"n_regionkey": "r_regionkey"}, "semi")


def suppliers_in(table, nation):
    nations = table("nation") >> Filter(col("n_name") == nation)
    return join(table("supplier"), nations, {"s_nationkey": "n_nationkey"}, "semi")


def q1(table):
    keys = ["l_returnflag", "l_linestatus"]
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
    lines = table("lineitem") >> Filter(col("l_shipdate") <= date(1998, 9, 2))
    return lines >> DerivedColumn({"net": REVENUE}) >> Aggregate(totals, by=keys) >> Sort(keys)


def q2(table):
    parts = table("part") >> Filter((col("p_size") == 15) & col("p_type").str.ends_with("BRASS"))
    suppliers = join(table("supplier"), nations_of(table, "EUROPE"), {"s_nationkey": "n_nationkey"})
    offers = join(join(table("partsupp"), parts, {"ps_partkey": "p_partkey"}), suppliers, {"ps_suppkey": "s_suppkey"})
    lowest = offers >> Aggregate({"ps_supplycost": col("ps_supplycost").min()}, by="ps_partkey")
    return (
        join(offers, lowest, ["ps_partkey", "ps_supplycost"], "semi")
        >> Sort(["s_acctbal", "n_name", "s_name", "ps_partkey"], descending=[True, False, False, False])
        >> Limit(100)
        >> Select(["s_acctbal", "s_name", "n_name", "ps_partkey", "p_mfgr", "s_address", "s_phone", "s_comment"])
    )


def q3(table):
    day = date(1995, 3, 15)
    customers = table("customer") >> Filter(col("c_mktsegment") == "BUILDING")
    orders = join(table("orders") >> Filter(col("o_orderdate") < day), customers, {"o_custkey": "c_custkey"}, "semi")
    return (
        join(table("lineitem") >> Filter(col("l_shipdate") > day), orders, {"l_orderkey": "o_orderkey"})
        >> Aggregate({"revenue": REVENUE.sum()}, by=["l_orderkey", "o_orderdate", "o_shippriority"])
        >> Sort(["revenue", "o_orderdate"], descending=[True, False])
        >> Limit(10)
        >> Select(["l_orderkey", "revenue", "o_orderdate", "o_shippriority"])
    )


def q4(table):
    orders = table("orders") >> Filter(within("o_orderdate", date(1993, 7, 1), date(1993, 10, 1)))
    return (
        join(table("lineitem") >> Filter(IS_LATE), orders, {"l_orderkey": "o_orderkey"})
        >> Distinct("l_orderkey")
        >> Aggregate({"order_count": pl.len()}, by="o_orderpriority")
        >> Sort("o_orderpriority")
    )


def q5(table):
    customers = join(table("customer"), nations_of(table, "ASIA"), {"c_nationkey": "n_nationkey"})
    orders = table("orders") >> Filter(within("o_orderdate", date(1994, 1, 1), date(1995, 1, 1)))
    lines = join(table("lineitem"), join(orders, customers, {"o_custkey": "c_custkey"}), {"l_orderkey": "o_orderkey"})
    return (
        join(lines, table("supplier"), {"l_suppkey": "s_suppkey", "c_nationkey": "s_nationkey"})
        >> Aggregate({"revenue": REVENUE.sum()}, by="n_name")
        >> Sort("revenue", descending=True)
    )


def q6(table):
    wanted = (
        within("l_shipdate", date(1994, 1, 1), date(1995, 1, 1))
        & col("l_discount").is_between(Decimal("0.05"), Decimal("0.07"))
        & (col("l_quantity") < 24)
    )
    revenue = (col("l_extendedprice") * col("l_discount")).sum()
    return table("lineitem") >> Filter(wanted) >> Aggregate({"revenue": revenue})


def q7(table):
    def in_either(rows, key, name):
        nations = table("nation") >> Filter(col("n_name").is_in(["FRANCE", "GERMANY"])) >> Rename({"n_name": name})
        return join(rows, nations >> Select(["n_nationkey", name]), {key: "n_nationkey"})

    keys = ["supp_nation", "cust_nation", "l_year"]
    customers = in_either(table("customer"), "c_nationkey", "cust_nation")
    lines = table("lineitem") >> Filter(within("l_shipdate", date(1995, 1, 1), date(1997, 1, 1)))
    lines = join(lines, in_either(table("supplier"), "s_nationkey", "supp_nation"), {"l_suppkey": "s_suppkey"})
    return (
        join(lines, join(table("orders"), customers, {"o_custkey": "c_custkey"}), {"l_orderkey": "o_orderkey"})
        >> Filter(col("supp_nation") != col("cust_nation"))
        >> DerivedColumn({"l_year": col("l_shipdate").dt.year()})
        >> Aggregate({"revenue": REVENUE.sum()}, by=keys)
        >> Sort(keys)
    )


def q8(table):
    parts = table("part") >> Filter(col("p_type") == "ECONOMY ANODIZED STEEL")
    customers = join(table("customer"), nations_of(table, "AMERICA"), {"c_nationkey": "n_nationkey"}, "semi")
    orders = table("orders") >> Filter(within("o_orderdate", date(1995, 1, 1), date(1997, 1, 1)))
    lines = join(table("lineitem"), parts, {"l_partkey": "p_partkey"}, "semi")
    lines = join(lines, join(orders, customers, {"o_custkey": "c_custkey"}, "semi"), {"l_orderkey": "o_orderkey"})
    suppliers = join(table("supplier"), table("nation"), {"s_nationkey": "n_nationkey"})
    share = ratio(col("volume").filter(col("n_name") == "BRAZIL").sum(), col("volume").sum())
    return (
        join(lines, suppliers, {"l_suppkey": "s_suppkey"})
        >> DerivedColumn({"o_year": col("o_orderdate").dt.year(), "volume": REVENUE})
        >> Aggregate({"mkt_share": share}, by="o_year")
        >> Sort("o_year")
    )


def q9(table):
    parts = table("part") >> Filter(col("p_name").str.contains("green"))
    suppliers = join(table("supplier"), table("nation"), {"s_nationkey": "n_nationkey"})
    offers = join(table("partsupp"), parts, {"ps_partkey": "p_partkey"}, "semi")
    offers = join(offers, suppliers, {"ps_suppkey": "s_suppkey"})
    lines = join(table("lineitem"), offers, {"l_partkey": "ps_partkey", "l_suppkey": "ps_suppkey"})
    profit = REVENUE - col("ps_supplycost") * col("l_quantity")
    return (
        join(table("orders"), lines, {"o_orderkey": "l_orderkey"})
        >> DerivedColumn({"o_year": col("o_orderdate").dt.year()})
        >> Aggregate({"sum_profit": profit.sum()}, by=["n_name", "o_year"])
        >> Sort(["n_name", "o_year"], descending=[False, True])
    )


def q10(table):
    orders = table("orders") >> Filter(within("o_orderdate", date(1993, 10, 1), date(1994, 1, 1)))
    lines = table("lineitem") >> Filter(col("l_returnflag") == "R")
    losses = join(lines, orders, {"l_orderkey": "o_orderkey"}) >> Aggregate({"revenue": REVENUE.sum()}, by="o_custkey")
    customers = join(table("customer"), losses, {"c_custkey": "o_custkey"})
    return (
        join(customers, table("nation"), {"c_nationkey": "n_nationkey"})
        >> Sort("revenue", descending=True)
        >> Limit(20)
        >> Select(["c_custkey", "c_name", "revenue", "c_acctbal", "n_name", "c_address", "c_phone", "c_comment"])
    )


def q11(table):
    stock = join(table("partsupp"), suppliers_in(table, "GERMANY"), {"ps_suppkey": "s_suppkey"}, "semi")
    values = stock >> Aggregate({"value": (col("ps_supplycost") * col("ps_availqty")).sum()}, by="ps_partkey")
    return (
        join(values, values >> Aggregate({"total": col("value").sum()}), how="cross")
        >> Filter(col("value") * 10_000 > col("total"))
        >> Select(["ps_partkey", "value"])
        >> Sort(["value", "ps_partkey"], descending=[True, False])
    )


def q12(table):
    wanted = (
        col("l_shipmode").is_in(["MAIL", "SHIP"])
        & IS_LATE
        & (col("l_shipdate") < col("l_commitdate"))
        & within("l_receiptdate", date(1994, 1, 1), date(1995, 1, 1))
    )
    urgent = col("o_orderpriority").is_in(["1-URGENT", "2-HIGH"])
    return (
        join(table("orders"), table("lineitem") >> Filter(wanted), {"o_orderkey": "l_orderkey"})
        >> Aggregate({"high_line_count": urgent.sum(), "low_line_count": (~urgent).sum()}, by="l_shipmode")
        >> Sort("l_shipmode")
    )


def q13(table):
    orders = table("orders") >> Filter(~col("o_comment").str.contains("special.*requests"))
    counts = orders >> Aggregate({"c_count": pl.len()}, by="o_custkey")
    return (
        join(table("customer"), counts, {"c_custkey": "o_custkey"}, "left")
        >> DerivedColumn({"c_count": col("c_count").fill_null(0)})
        >> Aggregate({"custdist": pl.len()}, by="c_count")
        >> Sort(["custdist", "c_count"], descending=True)
    )


def q14(table):
    lines = table("lineitem") >> Filter(within("l_shipdate", date(1995, 9, 1), date(1995, 10, 1)))
    promoted = REVENUE.filter(col("p_type").str.starts_with("PROMO")).sum()
    share = {"promo_revenue": 100 * ratio(promoted, REVENUE.sum())}
    return join(lines, table("part"), {"l_partkey": "p_partkey"}) >> Aggregate(share)


def q15(table):
    lines = table("lineitem") >> Filter(within("l_shipdate", date(1996, 1, 1), date(1996, 4, 1)))
    revenues = lines >> Aggregate({"total_revenue": REVENUE.sum()}, by="l_suppkey")
    best = join(revenues, revenues >> Aggregate({"total_revenue": col("total_revenue").max()}), "total_revenue", "semi")
    return (
        join(table("supplier"), best, {"s_suppkey": "l_suppkey"})
        >> Select(["s_suppkey", "s_name", "s_address", "s_phone", "total_revenue"])
        >> Sort("s_suppkey")
    )


def q16(table):
    keys = ["p_brand", "p_type", "p_size"]
    parts = table("part") >> Filter(
        (col("p_brand") != "Brand#45")
        & ~col("p_type").str.starts_with("MEDIUM POLISHED")
        & col("p_size").is_in([49, 14, 23, 45, 19, 3, 36, 9])
    )
    blamed = table("supplier") >> Filter(col("s_comment").str.contains("Customer.*Complaints"))
    offers = join(table("partsupp"), parts, {"ps_partkey": "p_partkey"})
    return (
        join(offers, blamed, {"ps_suppkey": "s_suppkey"}, "anti")
        >> Aggregate({"supplier_cnt": col("ps_suppkey").n_unique()}, by=keys)
        >> Sort(["supplier_cnt", *keys], descending=[True, False, False, False])
    )


def q17(table):
    parts = table("part") >> Filter((col("p_brand") == "Brand#23") & (col("p_container") == "MED BOX"))
    lines = join(table("lineitem"), parts, {"l_partkey": "p_partkey"}, "semi")
    usual = lines >> Aggregate({"quantity": col("l_quantity").sum(), "lines": pl.len()}, by="l_partkey")
    return (
        join(lines, usual, "l_partkey")
        >> Filter(col("l_quantity") * col("lines") * 5 < col("quantity"))
        >> Aggregate({"avg_yearly": col("l_extendedprice").sum().cast(pl.Float64) / 7})
    )


def q18(table):
    quantities = table("lineitem") >> Aggregate({"quantity": col("l_quantity").sum()}, by="l_orderkey")
    orders = join(table("orders"), quantities >> Filter(col("quantity") > 300), {"o_orderkey": "l_orderkey"})
    return (
        join(table("customer"), orders, {"c_custkey": "o_custkey"})
        >> Sort(["o_totalprice", "o_orderdate"], descending=[True, False])
        >> Limit(100)
        >> Select(["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "quantity"])
    )


def q19(table):
    def kind(brand, size, containers, least, largest):
        return (
            (col("p_brand") == brand)
            & col("p_container").is_in([f"{size} {each}" for each in containers.split()])
            & col("l_quantity").is_between(least, least + 10)
            & col("p_size").is_between(1, largest)
        )

    by_air = col("l_shipmode").is_in(["AIR", "AIR REG"]) & (col("l_shipinstruct") == "DELIVER IN PERSON")
    return (
        join(table("lineitem") >> Filter(by_air), table("part"), {"l_partkey": "p_partkey"})
        >> Filter(
            kind("Brand#12", "SM", "CASE BOX PACK PKG", 1, 5)
            | kind("Brand#23", "MED", "BAG BOX PKG PACK", 10, 10)
            | kind("Brand#34", "LG", "CASE BOX PACK PKG", 20, 15)
        )
        >> Aggregate({"revenue": REVENUE.sum()})
    )


def q20(table):
    parts = table("part") >> Filter(col("p_name").str.starts_with("forest"))
    lines = table("lineitem") >> Filter(within("l_shipdate", date(1994, 1, 1), date(1995, 1, 1)))
    lines = join(lines, parts, {"l_partkey": "p_partkey"}, "semi")
    shipped = lines >> Aggregate({"quantity": col("l_quantity").sum()}, by=["l_partkey", "l_suppkey"])
    stock = join(table("partsupp"), shipped, {"ps_partkey": "l_partkey", "ps_suppkey": "l_suppkey"})
    excess = stock >> Filter(col("ps_availqty") * 2 > col("quantity"))
    suppliers = join(suppliers_in(table, "CANADA"), excess, {"s_suppkey": "ps_suppkey"}, "semi")
    return suppliers >> Select(["s_name", "s_address"]) >> Sort("s_name")


def q21(table):
    late = join(table("lineitem") >> Filter(IS_LATE), suppliers_in(table, "SAUDI ARABIA"), {"l_suppkey": "s_suppkey"})
    finished = table("orders") >> Filter(col("o_orderstatus") == "F")
    late = join(finished, late, {"o_orderkey": "l_orderkey"})
    supplier = col("l_suppkey")
    counts = {"suppliers": supplier.n_unique(), "late_suppliers": supplier.filter(IS_LATE).n_unique()}
    orders = join(table("lineitem"), late, {"l_orderkey": "o_orderkey"}, "semi") >> Aggregate(counts, by="l_orderkey")
    held_up = orders >> Filter((col("suppliers") > 1) & (col("late_suppliers") == 1))
    return (
        join(late, held_up, {"o_orderkey": "l_orderkey"}, "semi")
        >> Aggregate({"numwait": pl.len()}, by="s_name")
        >> Sort(["numwait", "s_name"], descending=[True, False])
        >> Limit(100)
    )


def q22(table):
    customers = (
        table("customer")
        >> DerivedColumn({"cntrycode": col("c_phone").str.slice(0, 2)})
        >> Filter(col("cntrycode").is_in(["13", "31", "23", "29", "30", "18", "17"]))
    )
    usual = customers >> Filter(col("c_acctbal") > 0) >> Aggregate({"mean": col("c_acctbal").mean()})
    rich = join(customers, usual, how="cross") >> Filter(col("c_acctbal").cast(pl.Float64) > col("mean"))
    return (
        join(rich, table("orders"), {"c_custkey": "o_custkey"}, "anti")
        >> Aggregate({"numcust": pl.len(), "totacctbal": col("c_acctbal").sum()}, by="cntrycode")
        >> Sort("cntrycode")
    )


FLOWS = {number: globals()[f"q{number}"] for number in range(1, 23)}
