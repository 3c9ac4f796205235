import sys
from functools import partial
from pathlib import Path

import pytest

from airflow_dataflow_provider import Dataflow, MemoryDestination
from benchmarks import tpch
from benchmarks.tpch_flows import FLOWS

pytestmark = pytest.mark.skipif(
    not Path(sys.executable).with_name("tpchgen-cli").exists(), reason="tpchgen-cli, which writes the data, is missing"
)

REVENUE = "sum(l_extendedprice * (1 - l_discount))"
QUERIES = {
    1: f"""SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice), {REVENUE},
            sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
            avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
        FROM lineitem WHERE l_shipdate <= DATE '1998-12-01' - 90 GROUP BY ALL ORDER BY 1, 2""",
    3: f"""SELECT l_orderkey, {REVENUE} AS revenue, o_orderdate, o_shippriority FROM customer, orders, lineitem
        WHERE c_mktsegment = 'BUILDING' AND c_custkey = o_custkey AND l_orderkey = o_orderkey
            AND o_orderdate < '1995-03-15' AND l_shipdate > '1995-03-15'
        GROUP BY ALL ORDER BY revenue DESC, o_orderdate LIMIT 10""",
    5: f"""SELECT n_name, {REVENUE} AS revenue FROM customer, orders, lineitem, supplier, nation, region
        WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND l_suppkey = s_suppkey AND c_nationkey = s_nationkey
            AND s_nationkey = n_nationkey AND n_regionkey = r_regionkey AND r_name = 'ASIA' AND year(o_orderdate) = 1994
        GROUP BY ALL ORDER BY revenue DESC""",
    6: """SELECT sum(l_extendedprice * l_discount) FROM lineitem
        WHERE year(l_shipdate) = 1994 AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24""",
    10: f"""SELECT c_custkey, c_name, {REVENUE} AS revenue, c_acctbal, n_name, c_address, c_phone, c_comment
        FROM customer, orders, lineitem, nation
        WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND c_nationkey = n_nationkey
            AND o_orderdate BETWEEN '1993-10-01' AND '1993-12-31' AND l_returnflag = 'R'
        GROUP BY ALL ORDER BY revenue DESC LIMIT 20""",
    12: """SELECT l_shipmode, count(*) FILTER (o_orderpriority IN ('1-URGENT', '2-HIGH')),
            count(*) FILTER (o_orderpriority NOT IN ('1-URGENT', '2-HIGH'))
        FROM orders, lineitem
        WHERE o_orderkey = l_orderkey AND l_shipmode IN ('MAIL', 'SHIP') AND l_commitdate < l_receiptdate
            AND l_shipdate < l_commitdate AND year(l_receiptdate) = 1994
        GROUP BY ALL ORDER BY 1""",
}
path = partial(tpch.table, scale=0.01)


@pytest.fixture(scope="module")
def database():
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        for name in ("lineitem", "orders", "customer", "supplier", "nation", "region"):
            connection.read_parquet(str(path(name))).create_view(name)
        yield connection


@pytest.mark.parametrize("memory_limit", ["1GB", "400kB"])
@pytest.mark.parametrize("number", QUERIES)
def test_gives_duckdbs_answer_with_every_decimal_exact(number, memory_limit, database):
    kept = FLOWS[number](path) >> MemoryDestination()
    Dataflow(kept, memory_limit=memory_limit).run()
    expected = [
        tuple(pytest.approx(value, rel=1e-12) if isinstance(value, float) else value for value in row)
        for row in database.sql(QUERIES[number]).fetchall()
    ]
    assert expected
    assert kept.frame.rows() == expected
