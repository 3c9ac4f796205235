"""Each row-level component on a frame in memory, beside the Polars or Python that does the same."""

from __future__ import annotations

import functools

from benchmarks.harness import Job, Target

SHAPES = {"100": (100, 4), "1M": (10**6, 4), "10M": (10**7, 4), "wide": (20_000, 500)}
IN_PYTHON = ("row_transformation", "row_multiplication", "custom_source", "custom_destination", "memory_source")


def sample(rows, width):
    import polars as pl

    n = pl.int_range(rows)
    return pl.select(id=n, text=n.cast(pl.String), **{f"c{k}": n * (k + 7919) % 100 for k in range(width - 2)})


def cases(frame):
    """By name: a function that links a flow and returns its last component, and the same work by hand."""
    import polars as pl

    import airflow_dataflow_provider as flows

    keep, total = pl.col("c0") > 9, {"total": pl.col("c0") * pl.col("c1")}
    bump, rows = {"c0": pl.col("c0") + 1}, functools.cache(frame.to_dicts)

    def chain(*components):
        return functools.reduce(lambda last, each: last >> each, components, flows.MemorySource(frame))

    def add(row):
        row["total"] = row["c0"] * row["c1"]
        return row

    def twice(row):
        return [row, row]

    def generate():
        return ({"id": n, "text": "x", "half": n / 2} for n in range(frame.height))

    def split():
        component = chain(flows.ConditionalSplit({"keep": keep}))
        component.default >> flows.VoidDestination()
        return component["keep"]

    def validate():
        component = chain(flows.Validate({"keep": keep}))
        component.errors >> flows.VoidDestination()
        return component

    def validate_by_hand():
        frame.with_row_index().filter(~keep).with_columns(message=pl.lit("keep"))
        return frame.filter(keep)

    def unpivot_by_hand():
        turned = frame.with_row_index().unpivot(["c0", "c1"], index=["index", "id", "text"])
        return turned.sort("index", maintain_order=True).drop("index")

    def destination():
        return chain(flows.CustomDestination(len))

    return rows, {
        "filter": (lambda: chain(flows.Filter(keep)), lambda: frame.filter(keep)),
        "derived_column": (lambda: chain(flows.DerivedColumn(total)), lambda: frame.with_columns(**total)),
        "select": (lambda: chain(flows.Select(["text", "id"])), lambda: frame.select("text", "id")),
        "rename": (lambda: chain(flows.Rename({"id": "key"})), lambda: frame.rename({"id": "key"})),
        "conditional_split": (split, lambda: [frame.filter(~keep), frame.filter(keep)][1]),
        "validate": (validate, validate_by_hand),
        "limit": (lambda: chain(flows.Limit(50)), lambda: frame.head(50)),
        "unpivot": (lambda: chain(flows.Unpivot(["c0", "c1"], index=["id", "text"])), unpivot_by_hand),
        "batch_transformation": (
            lambda: chain(flows.BatchTransformation(lambda batch: batch.with_columns(**total))),
            lambda: frame.with_columns(**total),
        ),
        "chain_of_200": (
            lambda: chain(*(flows.DerivedColumn(bump) for _ in range(200))),
            lambda: functools.reduce(lambda last, _: last.with_columns(**bump), range(200), frame),
        ),
        "row_transformation": (
            lambda: chain(flows.RowTransformation(add)),
            lambda: pl.DataFrame([add(row) for row in frame.iter_rows(named=True)]),
        ),
        "row_multiplication": (
            lambda: chain(flows.RowMultiplication(twice)),
            lambda: pl.DataFrame([each for row in frame.iter_rows(named=True) for each in twice(row)]),
        ),
        "custom_source": (lambda: flows.CustomSource(generate), lambda: pl.DataFrame(list(generate()))),
        "memory_source": (lambda: flows.MemorySource(rows()), lambda: pl.DataFrame(rows(), infer_schema_length=None)),
        "custom_destination": (destination, lambda: [len(row) for row in frame.iter_rows(named=True)]),
    }


def contender(case, shape, ours, _output):
    from airflow_dataflow_provider import Dataflow, Destination, MemoryDestination

    rows, known = cases(sample(*SHAPES[shape]))
    if case == "memory_source":
        rows()
    link, by_hand = known[case]
    if not ours:
        return by_hand
    last = link()
    if isinstance(last, Destination):
        flow = Dataflow(last)
        return lambda: range(flow.run()[str(last)].rows_out)
    kept = last >> MemoryDestination()
    flow = Dataflow(kept)
    return lambda: flow.run() and kept.frame


def digest(_output, result):
    return [len(result), result.hash_rows().sum()] if hasattr(result, "hash_rows") else len(result)


IN_POLARS = "filter derived_column select rename conditional_split validate limit unpivot batch_transformation"
JOBS = [
    Job(
        f"{case}_{shape}",
        {name: functools.partial(contender, case, shape, name == "flow") for name in ("flow", "polars")},
        digest,
        targets=[Target(["polars"], 1.5, slack=0.01)],
        long=shape != "1M",
    )
    for case in (*IN_POLARS.split(), "chain_of_200", *IN_PYTHON)
    for shape in SHAPES
    if shape != "10M" or case not in IN_PYTHON
]
