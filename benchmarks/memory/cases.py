"""The flows. Each takes a function that makes a source of the rows, and a folder, and returns its last component."""

import json
import os
import threading

import polars as pl

import airflow_dataflow_provider as flows

IS_RARE = pl.col("id") % 200 == 0
KEEP = pl.col("c0") > 9


def through(*makers):
    def link(rows, folder):
        last = rows()
        for make in makers:
            last = last >> make()
        return last

    return link


def with_void(make, spare, main=None):
    def link(rows, folder):
        component = rows() >> make()
        spare(component) >> flows.VoidDestination()
        return component[main] if main else component

    return link


def both_sides(make, right=lambda rows: rows()):
    def link(rows, folder):
        component = make()
        rows() >> component.left
        right(rows) >> component.right
        return component

    return link


def lookup(reference):
    def link(rows, folder):
        component = rows() >> flows.Select(["key"]) >> flows.Lookup("key", default=None, duplicates="last")
        reference(rows) >> component.reference
        return component

    return link


def first_rows(rows):
    """They hold the largest row of the commonest key."""
    return rows() >> flows.Limit(4_000) >> flows.Filter(pl.col("id") >= 3_000)


def hot_join(rows, folder):
    component = flows.Join("key")
    rows() >> flows.Select(["key"]) >> component.left
    first_rows(rows) >> flows.Sort("id", descending=True) >> flows.Distinct("key") >> component.right
    return component


def wait(rows, folder):
    source, gate = rows(), threading.Event()
    source.on_completion = gate.set
    return source >> flows.WaitTransformation(gate)


def aggregate(**options):
    def link(rows, folder):
        source = rows()
        firsts = {name: pl.col(name).first() for name in source.between(0, 1).columns[2:]}
        return source >> flows.Aggregate(firsts, **options)

    return link


def into(make, name, *before):
    return lambda rows, folder: through(*before)(rows, folder) >> make(folder / name)


def connect(folder):
    os.environ["AIRFLOW_CONN_MEMORY"] = json.dumps({"conn_type": "sqlite", "host": str(folder / "rows.db")})
    return {"conn_id": "memory", "table": "rows"}


def into_table(rows, folder):
    return rows() >> flows.DbDestination(**connect(folder), mode="append", create=True)


def add_note(row):
    return row | {"note": "x" * 100}


TRANSFORMATIONS = {
    "filter": through(lambda: flows.Filter(KEEP)),
    "filter_and_sort": through(lambda: flows.Filter(IS_RARE), lambda: flows.Sort("key")),
    "derived_column": through(lambda: flows.DerivedColumn({"total": pl.col("c0") * pl.col("c1")})),
    "select": through(lambda: flows.Select(["text", "id"])),
    "rename": through(lambda: flows.Rename({"id": "number"})),
    "data_conversion": through(lambda: flows.DataConversion({"c0": pl.String})),
    "limit": through(lambda: flows.Limit(10**9)),
    "sleep": through(lambda: flows.Sleep(0)),
    "wait": wait,
    "unpivot": through(lambda: flows.Unpivot(["c0", "c1"])),
    "batch_transformation": through(lambda: flows.BatchTransformation(pl.DataFrame.reverse)),
    "conditional_split": with_void(lambda: flows.ConditionalSplit({"keep": KEEP}), lambda each: each.default, "keep"),
    "validate": with_void(lambda: flows.Validate({"keep": KEEP}), lambda each: each.errors),
    "multicast": with_void(flows.Multicast, lambda each: each),
    "union_all": lambda rows, folder: [rows(), rows()] >> flows.UnionAll(),
    "row_transformation": through(lambda: flows.RowTransformation(add_note, columns=["id", "text"])),
    "row_multiplication": through(lambda: flows.RowMultiplication(lambda row: [row, row], columns=["id", "text"])),
    "lookup": lookup(first_rows),
    "lookup_filtered": lookup(lambda rows: rows() >> flows.Filter(IS_RARE)),
    "join": both_sides(lambda: flows.Join("id", "full", suffix="_right")),
    "join_small": hot_join,
    "merge_join": both_sides(lambda: flows.MergeJoin("id", suffix="_right")),
    "merge": both_sides(lambda: flows.Merge("id")),
    "sort": through(lambda: flows.Sort("key")),
    "distinct": through(lambda: flows.Distinct(["key", "text"])),
    "aggregate": aggregate(by="key"),
    "aggregate_presorted": aggregate(by="id", presorted=True),
    "aggregate_ranks": through(lambda: flows.Aggregate({"texts": pl.col("text").n_unique()}, "key")),
    "pivot": through(lambda: flows.Pivot("c0", "key", pl.col("text").first())),
    "block_transformation": through(lambda: flows.BlockTransformation(lambda rows: rows.with_row_index())),
}
DESTINATIONS = {
    "parquet_destination": into(flows.ParquetDestination, "rows.parquet"),
    "filter_into_parquet": into(flows.ParquetDestination, "rows.parquet", lambda: flows.Filter(IS_RARE)),
    "json_destination": into(flows.JsonDestination, "rows.jsonl"),
    "csv_destination": into(flows.CsvDestination, "rows.csv"),
    "db_destination": into_table,
    "custom_destination": through(lambda: flows.CustomDestination(len)),
}
SOURCES = {
    "parquet_source": lambda rows, folder: flows.ParquetSource(folder / "rows.parquet"),
    "parquet_source_filtered": lambda rows, folder: flows.ParquetSource(folder / "rows.parquet", filter=IS_RARE),
    "json_source": lambda rows, folder: flows.JsonSource(folder / "rows.jsonl"),
    "csv_source": lambda rows, folder: flows.CsvSource(folder / "rows.csv"),
    "db_source": lambda rows, folder: flows.DbSource(**connect(folder)),
    "custom_source": lambda rows, folder: flows.CustomSource(rows().read),
}
CASES = TRANSFORMATIONS | DESTINATIONS | SOURCES
WRITTEN_BY = {name: name.split("_")[0] + "_destination" for name in SOURCES if name != "custom_source"}
"""The case that makes a source's input."""
FLAT_ONLY = {"csv_destination", "csv_source", "db_destination", "db_source"}
"""They get no nested columns."""
