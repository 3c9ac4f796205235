"""A hand-off beside a Parquet file, and a stage in two partitions beside one. Airflow's task start-up is left out."""

import contextlib
import multiprocessing
from datetime import UTC, datetime

from benchmarks import tpch
from benchmarks.harness import OURS, Job, Target

ROW_FUNCTION_ROWS = 1_000_000


def _staging(folder):
    from airflow_dataflow_provider.orchestration.sequences.staging import Staging

    return Staging(folder, None, "", "benchmark", "sequence", "run", datetime.now(UTC))


def _output(staging, address, partitioning=None):
    from airflow_dataflow_provider import StageOutput
    from airflow_dataflow_provider.orchestration.sequences.stage_output import Target as StageTarget

    return StageOutput().writing(StageTarget(staging, address, partitioning))


def _input(staging, addresses, share=None):
    from airflow_dataflow_provider import StageInput
    from airflow_dataflow_provider.orchestration.sequences.stage_input import Items

    return StageInput().reading(Items(staging, {"stage": addresses}, share=share))


def _read_back(staging, addresses):
    from airflow_dataflow_provider import Dataflow, MemoryDestination

    rows = _input(staging, addresses) >> MemoryDestination()
    Dataflow(rows).run()
    return rows.frame


def _digest(frame):
    return [frame.height, str(frame.schema), frame.hash_rows().bitwise_xor()]


def hand_off(folder):
    import polars as pl

    from airflow_dataflow_provider import Dataflow, MemorySource

    staging = _staging(folder)
    address = staging.new_address("stage")
    write = Dataflow(MemorySource(pl.read_parquet(tpch.table("lineitem"))) >> _output(staging, address))

    def work():
        write.run()
        return _read_back(staging, [address])

    return work


def parquet(compression):
    def contender(folder):
        import polars as pl

        lineitem = pl.read_parquet(tpch.table("lineitem"))

        def work():
            lineitem.write_parquet(folder / "lineitem.parquet", compression=compression)
            return pl.read_parquet(folder / "lineitem.parquet")

        return work

    return contender


def _enrich(row):
    words = row["l_comment"].split()
    row["initials"] = "".join(word[0].upper() for word in words)
    row["days_late"] = max((row["l_receiptdate"] - row["l_commitdate"]).days, 0)
    return row


def _task(staging, source, address, share, barrier):
    """One task's process. It meets the others when it is ready to start, and when it has ended."""
    from airflow_dataflow_provider import Dataflow, RowTransformation

    flow = Dataflow(_input(staging, [source], share) >> RowTransformation(_enrich) >> _output(staging, address))
    try:
        barrier.wait()
        barrier.wait()
        flow.run()
        barrier.wait()
    except BaseException:
        barrier.abort()
        raise


def row_function(partitions):
    def contender(folder):
        import polars as pl

        from airflow_dataflow_provider import Dataflow, MemorySource
        from airflow_dataflow_provider.orchestration.sequences.shares import Partitioning, Share

        staging, partitioning = _staging(folder), partitions and Partitioning(partitions, ("l_orderkey",))
        source = staging.new_address("read")
        rows = pl.read_parquet(tpch.table("lineitem"), n_rows=ROW_FUNCTION_ROWS)
        Dataflow(MemorySource(rows) >> _output(staging, source, partitioning)).run()
        shares = [Share(number, partitioning) for number in range(partitions)] if partitions else [None]
        addresses = [staging.new_address("enrich") for _ in shares]
        processes = multiprocessing.get_context("spawn")
        barrier = processes.Barrier(len(shares) + 1)
        for address, share in zip(addresses, shares, strict=True):
            processes.Process(target=_task, args=(staging, source, address, share, barrier)).start()
        barrier.wait()

        def work():
            barrier.wait()
            barrier.wait()
            return staging, addresses

        return work

    return contender


@contextlib.contextmanager
def _lineitem():
    yield tpch.table("lineitem")


JOBS = [
    Job(
        "hand_off",
        {OURS: hand_off, "polars zstd": parquet("zstd"), "polars snappy": parquet("snappy")},
        lambda _, frame: _digest(frame),
        [Target(["polars zstd", "polars snappy"], 1.2)],
        prepare=_lineitem,
    ),
    Job(
        "two_partitions",
        {OURS: row_function(2), "one task": row_function(None)},
        lambda _, written: _digest(_read_back(*written)),
        [Target(["one task"], 1 / 1.6)],
        prepare=_lineitem,
    ),
]
