"""What a file's undeclared columns become in a table that exists."""

from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from airflow_dataflow_provider import CsvSource, Filter, JsonSource, MemoryDestination, Rename
from tests.databases.flows import into, on_servers, rows_of, run

pytestmark = on_servers


@pytest.fixture
def source(tmp_path):
    def source(text, kind=CsvSource, **options):
        (tmp_path / "in").write_text(text)
        return kind(tmp_path / "in", **options)

    return source


def test_text_columns_get_what_was_typed(db, source):
    db.run("CREATE TABLE t (id varchar(9), version varchar(9), flag varchar(9))")
    rows = source("id,v,flag\n1,1.10,TRUE\n2,1.1,False\n3,2,true\n")
    run(rows >> Filter(pl.col("id") > 0) >> Rename({"v": "version"}) >> into(db))
    run(source('{"id": 4, "version": 1.10, "flag": true}', JsonSource) >> into(db))
    assert rows_of(db) == [("1", "1.10", "TRUE"), ("2", "1.1", "False"), ("3", "2", "true"), ("4", "1.10", "true")]


@pytest.mark.parametrize("declared", ["integer", "numeric"])
def test_a_code_becomes_a_number_only_where_that_is_declared(db, source, declared):
    db.run(f"CREATE TABLE t (zip {declared})")
    text, table = "zip\n10115\n01067\n1E5\n", into(db)
    rejects = table.errors >> MemoryDestination()
    run(source(text) >> table)
    assert (rows_of(db), rejects.frame["zip"].to_list()) == ([(10115,)], ["01067", "1E5"])
    assert "schema=" in rejects.frame["_error_message"][0]
    run(source(text, schema={"zip": int}) >> into(db, mode="replace"))
    assert rows_of(db) == [(1067,), (10115,), (100000,)]


def test_numbers_and_dates_are_read_for_their_columns(postgres, source):
    postgres.run("CREATE TABLE t (qty numeric, price numeric(9, 2), day date)")
    run(source("qty;price;day\n1.500;19,99;20260213\n", thousands=".") >> into(postgres))
    assert rows_of(postgres) == [(1500, Decimal("19.99"), date(2026, 2, 13))]
