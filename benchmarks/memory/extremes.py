"""Flows whose rows are far from their average. Each takes a folder, and returns its last component."""

import contextlib
import sqlite3

import polars as pl

import airflow_dataflow_provider as flows
from benchmarks.memory.cases import IS_RARE, connect

_id = pl.col("id")
_text = _id.cast(pl.String)


def _rows(count, step=50_000, **columns):
    ids = (pl.select(id=pl.int_range(start, start + step)) for start in range(0, count, step))
    return flows.CustomSource(lambda: (each.with_columns(**columns) for each in ids))


def _rare_text():
    return _rows(4_000_000, text=_text.str.pad_end(200, "x")) >> flows.Filter(IS_RARE)


def _categories():
    return _rows(4_000_000, name=pl.format("customer-{}", _id * 2_654_435_761 % 2**32).cast(pl.Categorical))


def rare_text_into_parquet(folder):
    return _rare_text() >> flows.ParquetDestination(folder / "rows.parquet")


def rare_text_into_lookup(folder):
    lookup = flows.Lookup("id")
    _rare_text() >> lookup.reference
    return flows.MemorySource({"id": [0]}) >> lookup


def large_results(folder):
    return _rows(20_000, 20_000) >> flows.RowTransformation(lambda row: row | {"text": str(row["id"]).ljust(50_000)})


def short_nested_text(folder):
    digits = pl.struct(**{f"digit{n}": ((_id + n) % 10).cast(pl.String) for n in range(20)})
    return _rows(1_000_000, 20_000, key=_id.hash(), digits=digits) >> flows.Sort("key")


def hot_list(folder):
    join = flows.Join("key")
    _rows(200_000, key=_id * 0) >> join.left
    items = pl.int_ranges(pl.when(_id == 0).then(1_000).otherwise(1))
    _rows(10_000, 10_000, items=items) >> flows.Rename({"id": "key"}) >> join.right
    return join


def wide_rows_from_sqlite(folder):
    with contextlib.closing(sqlite3.connect(folder / "rows.db")) as database, database:
        database.execute("CREATE TABLE rows (text TEXT)")
        texts = (["x" * (10**6 if n >= 2_000 else 5)] for n in range(2_600))
        database.executemany("INSERT INTO rows VALUES (?)", texts)
    return flows.DbSource(**connect(folder))


def wide_rows_into_parquet(folder):
    text = _text.str.pad_end(pl.when(_id >= 100_000).then(10_000).otherwise(0), "x")
    return _rows(200_000, 1_000, text=text) >> flows.ParquetDestination(folder / "rows.parquet")


def distinct_categories(folder):
    return _categories()


def distinct_categories_sorted(folder):
    return _categories() >> flows.Sort("name")


EXTREMES = [
    *(rare_text_into_parquet, rare_text_into_lookup, large_results, short_nested_text, hot_list),
    *(wide_rows_from_sqlite, wide_rows_into_parquet, distinct_categories, distinct_categories_sorted),
]
