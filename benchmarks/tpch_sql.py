"""The 22 TPC-H queries in SQL, for DuckDB."""

TABLES = ("lineitem", "orders", "customer", "part", "partsupp", "supplier", "nation", "region")
REVENUE = "sum(l_extendedprice * (1 - l_discount))"
QUERIES = {
    1: f"""SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice), {REVENUE},
            sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
            avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
        FROM lineitem WHERE l_shipdate <= DATE '1998-12-01' - 90 GROUP BY ALL ORDER BY 1, 2""",
    2: """SELECT s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment
        FROM part, supplier, partsupp, nation, region
        WHERE p_partkey = ps_partkey AND s_suppkey = ps_suppkey AND p_size = 15 AND p_type LIKE '%BRASS'
            AND s_nationkey = n_nationkey AND n_regionkey = r_regionkey AND r_name = 'EUROPE'
            AND ps_supplycost = (
                SELECT min(ps_supplycost) FROM partsupp, supplier, nation, region
                WHERE p_partkey = ps_partkey AND s_suppkey = ps_suppkey AND s_nationkey = n_nationkey
                    AND n_regionkey = r_regionkey AND r_name = 'EUROPE')
        ORDER BY s_acctbal DESC, n_name, s_name, p_partkey LIMIT 100""",
    3: f"""SELECT l_orderkey, {REVENUE} AS revenue, o_orderdate, o_shippriority FROM customer, orders, lineitem
        WHERE c_mktsegment = 'BUILDING' AND c_custkey = o_custkey AND l_orderkey = o_orderkey
            AND o_orderdate < '1995-03-15' AND l_shipdate > '1995-03-15'
        GROUP BY ALL ORDER BY revenue DESC, o_orderdate LIMIT 10""",
    4: """SELECT o_orderpriority, count(*) FROM orders
        WHERE o_orderdate BETWEEN '1993-07-01' AND '1993-09-30'
            AND EXISTS (FROM lineitem WHERE l_orderkey = o_orderkey AND l_commitdate < l_receiptdate)
        GROUP BY ALL ORDER BY 1""",
    5: f"""SELECT n_name, {REVENUE} AS revenue FROM customer, orders, lineitem, supplier, nation, region
        WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND l_suppkey = s_suppkey AND c_nationkey = s_nationkey
            AND s_nationkey = n_nationkey AND n_regionkey = r_regionkey AND r_name = 'ASIA' AND year(o_orderdate) = 1994
        GROUP BY ALL ORDER BY revenue DESC""",
    6: """SELECT sum(l_extendedprice * l_discount) FROM lineitem
        WHERE year(l_shipdate) = 1994 AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24""",
    7: f"""SELECT seller.n_name, buyer.n_name, year(l_shipdate), {REVENUE}
        FROM supplier, lineitem, orders, customer, nation seller, nation buyer
        WHERE s_suppkey = l_suppkey AND o_orderkey = l_orderkey AND c_custkey = o_custkey
            AND s_nationkey = seller.n_nationkey AND c_nationkey = buyer.n_nationkey
            AND (seller.n_name = 'FRANCE' AND buyer.n_name = 'GERMANY'
                OR seller.n_name = 'GERMANY' AND buyer.n_name = 'FRANCE')
            AND l_shipdate BETWEEN '1995-01-01' AND '1996-12-31'
        GROUP BY ALL ORDER BY 1, 2, 3""",
    8: f"""SELECT year(o_orderdate), (coalesce({REVENUE} FILTER (seller.n_name = 'BRAZIL'), 0) / {REVENUE})::DOUBLE
        FROM part, supplier, lineitem, orders, customer, nation buyer, nation seller, region
        WHERE p_partkey = l_partkey AND s_suppkey = l_suppkey AND l_orderkey = o_orderkey AND o_custkey = c_custkey
            AND c_nationkey = buyer.n_nationkey AND buyer.n_regionkey = r_regionkey AND r_name = 'AMERICA'
            AND s_nationkey = seller.n_nationkey AND o_orderdate BETWEEN '1995-01-01' AND '1996-12-31'
            AND p_type = 'ECONOMY ANODIZED STEEL'
        GROUP BY 1 ORDER BY 1""",
    9: """SELECT n_name, year(o_orderdate), sum(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity)
        FROM part, supplier, lineitem, partsupp, orders, nation
        WHERE s_suppkey = l_suppkey AND ps_suppkey = l_suppkey AND ps_partkey = l_partkey AND p_partkey = l_partkey
            AND o_orderkey = l_orderkey AND s_nationkey = n_nationkey AND p_name LIKE '%green%'
        GROUP BY ALL ORDER BY 1, 2 DESC""",
    10: f"""SELECT c_custkey, c_name, {REVENUE} AS revenue, c_acctbal, n_name, c_address, c_phone, c_comment
        FROM customer, orders, lineitem, nation
        WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND c_nationkey = n_nationkey
            AND o_orderdate BETWEEN '1993-10-01' AND '1993-12-31' AND l_returnflag = 'R'
        GROUP BY ALL ORDER BY revenue DESC LIMIT 20""",
    11: """WITH stock AS (
            SELECT ps_partkey, ps_supplycost * ps_availqty AS worth FROM partsupp, supplier, nation
            WHERE ps_suppkey = s_suppkey AND s_nationkey = n_nationkey AND n_name = 'GERMANY')
        SELECT ps_partkey, sum(worth) FROM stock
        GROUP BY 1 HAVING sum(worth) > (SELECT sum(worth) * 0.0001 FROM stock) ORDER BY 2 DESC, 1""",
    12: """SELECT l_shipmode, count(*) FILTER (o_orderpriority IN ('1-URGENT', '2-HIGH')),
            count(*) FILTER (o_orderpriority NOT IN ('1-URGENT', '2-HIGH'))
        FROM orders, lineitem
        WHERE o_orderkey = l_orderkey AND l_shipmode IN ('MAIL', 'SHIP') AND l_commitdate < l_receiptdate
            AND l_shipdate < l_commitdate AND year(l_receiptdate) = 1994
        GROUP BY ALL ORDER BY 1""",
    13: """SELECT c_count, count(*) FROM (
            SELECT count(o_orderkey) AS c_count
            FROM customer LEFT JOIN orders ON c_custkey = o_custkey AND o_comment NOT LIKE '%special%requests%'
            GROUP BY c_custkey)
        GROUP BY 1 ORDER BY 2 DESC, 1 DESC""",
    14: f"""SELECT (100 * {REVENUE} FILTER (p_type LIKE 'PROMO%'))::DOUBLE / {REVENUE} FROM lineitem, part
        WHERE l_partkey = p_partkey AND l_shipdate BETWEEN '1995-09-01' AND '1995-09-30'""",
    15: f"""WITH revenues AS (
            SELECT l_suppkey, {REVENUE} AS total FROM lineitem
            WHERE l_shipdate BETWEEN '1996-01-01' AND '1996-03-31' GROUP BY 1)
        SELECT s_suppkey, s_name, s_address, s_phone, total FROM supplier, revenues
        WHERE s_suppkey = l_suppkey AND total = (SELECT max(total) FROM revenues) ORDER BY 1""",
    16: """SELECT p_brand, p_type, p_size, count(DISTINCT ps_suppkey) FROM partsupp, part
        WHERE p_partkey = ps_partkey AND p_brand <> 'Brand#45' AND p_type NOT LIKE 'MEDIUM POLISHED%'
            AND p_size IN (49, 14, 23, 45, 19, 3, 36, 9)
            AND ps_suppkey NOT IN (SELECT s_suppkey FROM supplier WHERE s_comment LIKE '%Customer%Complaints%')
        GROUP BY ALL ORDER BY 4 DESC, 1, 2, 3""",
    17: """SELECT sum(l_extendedprice)::DOUBLE / 7 FROM lineitem, part
        WHERE p_partkey = l_partkey AND p_brand = 'Brand#23' AND p_container = 'MED BOX'
            AND l_quantity < (SELECT 0.2 * avg(l_quantity) FROM lineitem WHERE l_partkey = p_partkey)""",
    18: """SELECT c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity)
        FROM customer, orders, lineitem
        WHERE o_orderkey IN (SELECT l_orderkey FROM lineitem GROUP BY 1 HAVING sum(l_quantity) > 300)
            AND c_custkey = o_custkey AND o_orderkey = l_orderkey
        GROUP BY ALL ORDER BY o_totalprice DESC, o_orderdate LIMIT 100""",
    19: f"""SELECT {REVENUE} FROM lineitem, part
        WHERE p_partkey = l_partkey AND l_shipmode IN ('AIR', 'AIR REG') AND l_shipinstruct = 'DELIVER IN PERSON'
            AND (p_brand = 'Brand#12' AND p_container IN ('SM CASE', 'SM BOX', 'SM PACK', 'SM PKG')
                    AND l_quantity BETWEEN 1 AND 11 AND p_size BETWEEN 1 AND 5
                OR p_brand = 'Brand#23' AND p_container IN ('MED BAG', 'MED BOX', 'MED PKG', 'MED PACK')
                    AND l_quantity BETWEEN 10 AND 20 AND p_size BETWEEN 1 AND 10
                OR p_brand = 'Brand#34' AND p_container IN ('LG CASE', 'LG BOX', 'LG PACK', 'LG PKG')
                    AND l_quantity BETWEEN 20 AND 30 AND p_size BETWEEN 1 AND 15)""",
    20: """SELECT s_name, s_address FROM supplier, nation
        WHERE s_nationkey = n_nationkey AND n_name = 'CANADA' AND s_suppkey IN (
            SELECT ps_suppkey FROM partsupp
            WHERE ps_partkey IN (SELECT p_partkey FROM part WHERE p_name LIKE 'forest%') AND ps_availqty > (
                SELECT 0.5 * sum(l_quantity) FROM lineitem
                WHERE l_partkey = ps_partkey AND l_suppkey = ps_suppkey
                    AND l_shipdate BETWEEN '1994-01-01' AND '1994-12-31'))
        ORDER BY 1""",
    21: """SELECT s_name, count(*) FROM supplier, lineitem own, orders, nation
        WHERE s_suppkey = own.l_suppkey AND o_orderkey = own.l_orderkey AND o_orderstatus = 'F'
            AND own.l_receiptdate > own.l_commitdate AND s_nationkey = n_nationkey AND n_name = 'SAUDI ARABIA'
            AND EXISTS (FROM lineitem WHERE l_orderkey = own.l_orderkey AND l_suppkey <> own.l_suppkey)
            AND NOT EXISTS (
                FROM lineitem
                WHERE l_orderkey = own.l_orderkey AND l_suppkey <> own.l_suppkey AND l_receiptdate > l_commitdate)
        GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 100""",
    22: """WITH chosen AS (FROM customer WHERE c_phone[:2] IN ('13', '31', '23', '29', '30', '18', '17'))
        SELECT c_phone[:2], count(*), sum(c_acctbal) FROM chosen
        WHERE c_acctbal > (SELECT avg(c_acctbal) FROM chosen WHERE c_acctbal > 0)
            AND NOT EXISTS (FROM orders WHERE o_custkey = c_custkey)
        GROUP BY 1 ORDER BY 1""",
}


def connect(path):
    """A database with a view of each table's Parquet file, which `path` gives."""
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in TABLES:
        database.read_parquet(str(path(name))).create_view(name)
    return database
