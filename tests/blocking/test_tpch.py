import sys
from functools import partial
from pathlib import Path

import pytest

from airflow_dataflow_provider import Dataflow, MemoryDestination, ParquetSource
from benchmarks import tpch
from benchmarks.tpch_flows import FLOWS
from benchmarks.tpch_sql import QUERIES, connect

pytestmark = pytest.mark.skipif(
    not Path(sys.executable).with_name("tpchgen-cli").exists(), reason="tpchgen-cli, which writes the data, is missing"
)

path = partial(tpch.table, scale=0.02)


@pytest.fixture(scope="module")
def database():
    with connect(path) as connection:
        yield connection


@pytest.mark.parametrize("memory_limit", ["1GB", "1MB"])
@pytest.mark.parametrize("number", QUERIES)
def test_gives_duckdbs_answer_with_every_decimal_exact(number, memory_limit, database):
    kept = FLOWS[number](lambda name: ParquetSource(path(name))) >> MemoryDestination()
    Dataflow(kept, memory_limit=memory_limit).run()
    expected = [
        tuple(pytest.approx(value, rel=1e-12) if isinstance(value, float) else value for value in row)
        for row in database.sql(QUERIES[number]).fetchall()
    ]
    assert expected and None not in expected[0]
    assert kept.frame.rows() == expected
