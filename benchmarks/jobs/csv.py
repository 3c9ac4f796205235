"""The CSV reader, with all its guards on, and the writer, against Polars' own, on tables of many shapes."""

import contextlib
import functools
import shutil

from benchmarks import tpch
from benchmarks.harness import OURS, Job, Target, import_late_modules

FOLDER = tpch.DATA / "csv"
NEAR_POLARS = [Target(["polars"], 1.5, slack=0.01)]


def noise(pl, rows, seed):
    return pl.int_range(rows).hash(seed)


def items(pl, rows):
    return pl.scan_parquet(tpch.table("lineitem")).head(rows).collect()


def wide(pl):
    kinds = [lambda n: n % 100_000, lambda n: n % 10_000 / 100, lambda n: "k" + (n % 1000).cast(pl.String)]
    return pl.select(kinds[index % 3](noise(pl, 50_000, index)).alias(f"c{index}") for index in range(500))


def long_text(pl):
    line = pl.format('Entry {}, which says "hello".\n', noise(pl, 20_000, 0))
    return pl.select(id=pl.int_range(20_000), text=line.repeat_by(200).list.join(""))


def mostly_null(pl):
    rows = 2_000_000
    sparse = (pl.when(noise(pl, rows, n) % 20 == 0).then(noise(pl, rows, n) % 999).alias(f"c{n}") for n in range(20))
    return pl.select(pl.int_range(rows).alias("id"), *sparse)


def measurements(pl):
    rows = 2_000_000
    moment = (pl.int_range(rows) * 1_000_123 + 1_700_000_000_000_000).cast(pl.Datetime("us"))
    return pl.select(moment.alias("at"), *((noise(pl, rows, n) / 2.0**60).alias(f"x{n}") for n in range(4)))


SHAPES = {
    "100_rows": lambda pl: items(pl, 100),
    "1m_rows": lambda pl: items(pl, 1_000_000),
    "500_columns": wide,
    "long_text": long_text,
    "mostly_null": mostly_null,
    "measurements": measurements,
}


def path(shape):
    if shape == "lineitem":
        return tpch.table(shape, "csv")
    return FOLDER / shape / "*.csv"


@contextlib.contextmanager
def written(shape):
    import polars as pl

    folder = path(shape).parent
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        parts = items(pl, 1_000_000).iter_slices(100) if shape == "small_files" else [SHAPES[shape](pl)]
        for number, part in enumerate(parts):
            part.write_csv(partial / f"{number:05}.csv")
        partial.rename(folder)
    yield


def read_with_flow(shape, _):
    import polars as pl

    from airflow_dataflow_provider import CsvSource, Dataflow, MemoryDestination

    import_late_modules()
    pl.select(1)
    source = CsvSource(path(shape))
    rows = source >> MemoryDestination()
    return lambda: Dataflow(source).run() and rows.frame


def read_with_polars(shape, _):
    import polars as pl

    # At its quickest: told the types, which the flow has to infer.
    first = min(path(shape).parent.glob(path(shape).name))
    schema = pl.scan_csv(first, try_parse_dates=True, infer_schema_length=1000).collect_schema()
    return lambda: pl.read_csv(path(shape), schema=schema)


def write_with_flow(shape, output):
    import polars as pl

    from airflow_dataflow_provider import CsvDestination, Dataflow, MemorySource

    source = MemorySource(SHAPES[shape](pl))
    source >> CsvDestination(output / "out.csv")
    return Dataflow(source).run


def write_with_polars(shape, output):
    import os

    import polars as pl

    frame = SHAPES[shape](pl)

    def work():
        with open(output / "out.csv", "wb") as file:
            frame.write_csv(file)
            os.fsync(file.fileno())  # As the destination does before it publishes.

    return work


def rows_digest(_, frame):
    return [frame.columns, str(frame.dtypes), frame.height, int((frame.hash_rows() % 1_000_003).sum())]


def file_digest(output, _):
    import hashlib

    return hashlib.sha256((output / "out.csv").read_bytes()).hexdigest()


def job(name, shape, ours, theirs, digest, **options):
    contenders = {OURS: functools.partial(ours, shape), "polars": functools.partial(theirs, shape)}
    return Job(f"{name}_{shape}", contenders, digest, NEAR_POLARS, **options)


JOBS = [
    *(
        job("read", shape, read_with_flow, read_with_polars, rows_digest, prepare=functools.partial(written, shape))
        for shape in [*SHAPES, "small_files", "lineitem"]
    ),
    *(job("write", shape, write_with_flow, write_with_polars, file_digest) for shape in SHAPES),
]
