"""The components that take a row or a batch at a time."""

import functools
import threading

import polars as pl

import airflow_dataflow_provider as flows
from benchmarks.width.case import Case, chain

KEEP = pl.col("c0") > 9
TOTAL = {"total": pl.col("c0") * pl.col("c1")}
BUMP = {"c0": pl.col("c0") + 1}


def in_polars(tables):
    rows = tables.rows

    def one(make, by_hand):
        return Case(lambda: chain(rows, make()), by_hand)

    def split():
        component = chain(rows, flows.ConditionalSplit({"keep": KEEP}))
        component.default >> flows.VoidDestination()
        return component["keep"]

    def validate():
        component = chain(rows, flows.Validate({"keep": KEEP}))
        component.errors >> flows.VoidDestination()
        return component

    def validate_by_hand():
        rows.with_row_index().remove(KEEP).with_columns(message=pl.lit("keep"))
        return rows.filter(KEEP)

    def unpivot_by_hand():
        turned = rows.lazy().with_row_index().unpivot(["c0", "c1"], index=["index", "id", "text"])
        return turned.sort("index", maintain_order=True).drop("index")

    def multicast():
        component = chain(rows, flows.Multicast())
        component >> flows.VoidDestination()
        return component

    def wait():
        event = threading.Event()
        event.set()
        return flows.WaitTransformation(event)

    return {
        "filter": one(lambda: flows.Filter(KEEP), lambda: rows.filter(KEEP)),
        "derived_column": one(lambda: flows.DerivedColumn(TOTAL), lambda: rows.with_columns(**TOTAL)),
        "select": one(lambda: flows.Select(["text", "id"]), lambda: rows.select("text", "id")),
        "rename": one(lambda: flows.Rename({"id": "number"}), lambda: rows.rename({"id": "number"})),
        "data_conversion": one(lambda: flows.DataConversion({"text": pl.Int64}), lambda: rows.cast({"text": pl.Int64})),
        "limit": one(lambda: flows.Limit(50), lambda: rows.head(50)),
        "sleep": one(lambda: flows.Sleep(0), lambda: rows),
        "wait": one(wait, lambda: rows),
        "unpivot": one(lambda: flows.Unpivot(["c0", "c1"], index=["id", "text"]), unpivot_by_hand),
        "batch_transformation": one(
            lambda: flows.BatchTransformation(lambda batch: batch.with_columns(**TOTAL)),
            lambda: rows.with_columns(**TOTAL),
        ),
        "conditional_split": Case(split, lambda: [rows.remove(KEEP), rows.filter(KEEP)][1]),
        "validate": Case(validate, validate_by_hand),
        "multicast": Case(multicast, lambda: rows),
        "union_all": Case(
            lambda: [chain(rows), chain(rows)] >> flows.UnionAll(), lambda: pl.concat([rows, rows]), ordered=False
        ),
        "chain_of_200": Case(
            lambda: chain(rows, *(flows.DerivedColumn(BUMP) for _ in range(200))),
            lambda: functools.reduce(lambda last, _: last.with_columns(**BUMP), range(200), rows),
        ),
    }


def in_python(tables):
    rows = tables.rows

    def add(row):
        row["next"] = row["id"] + 1
        return row

    def twice(row):
        return [row, row]

    def generate():
        return ({"id": n, "text": "x", "half": n / 2} for n in range(rows.height))

    def dicts():
        return rows.iter_rows(named=True)

    cases = {
        "row_transformation": (
            lambda: chain(rows, flows.RowTransformation(add)),
            lambda: pl.DataFrame([add(row) for row in dicts()], {**rows.schema, "next": pl.Int64}),
        ),
        "row_multiplication": (
            lambda: chain(rows, flows.RowMultiplication(twice)),
            lambda: pl.DataFrame([each for row in dicts() for each in twice(row)], rows.schema),
        ),
        "custom_source": (lambda: flows.CustomSource(generate), lambda: pl.DataFrame(list(generate()))),
        "memory_source": (lambda: chain(tables.dicts), lambda: pl.DataFrame(tables.dicts, infer_schema_length=None)),
        "custom_destination": (lambda: chain(rows, flows.CustomDestination(len)), lambda: len([*map(len, dicts())])),
    }
    return {name: Case(*each, in_python=True) for name, each in cases.items()}
