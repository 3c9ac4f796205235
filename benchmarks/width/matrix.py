"""Times each cell (a case on a shape) in this process, and prints the table."""

import contextlib
import functools
import math
import tempfile
import time
from typing import NamedTuple

import duckdb
import polars as pl

from airflow_dataflow_provider import Dataflow, Destination, MemoryDestination
from benchmarks.width import key_cases, row_cases
from benchmarks.width.shapes import SHAPES, Tables

AMPLE, TIGHT = "16GB", "200MB"
RATIO, SPILLING_RATIO, SLACK_SECONDS = 1.5, 2, 0.01
_GROUPS = (row_cases.in_polars, row_cases.in_python, key_cases.matching, key_cases.blocking)
_MOST_ROUNDS, _SECONDS_A_CELL = 7, 0.5


class Cell(NamedTuple):
    name: str
    seconds: float
    cpu_seconds: float
    peer_seconds: float
    peer_cpu_seconds: float
    ratio_allowed: float

    @property
    def ratio(self):
        """With the slack taken off our time."""
        return max(self.seconds - SLACK_SECONDS, 0) / self.peer_seconds

    @property
    def peer_failed(self):
        return self.peer_seconds == math.inf

    @property
    def met(self):
        return not self.peer_failed and self.ratio <= self.ratio_allowed


def run(is_wanted, rounds=None):
    """`is_wanted` takes a cell's name: CASE/SHAPE, or CASE_spilling/SHAPE."""
    cells = sorted(_cells(is_wanted, rounds), key=lambda cell: (cell.met, -cell.ratio))
    if cells:
        print(f"{'width/':<42} {'flow ms':>9} {'CPU':>7} {'peer ms':>9} {'CPU':>7} {'ratio':>7} {'less 10 ms':>10}")
        for cell in cells:
            print(
                f"  {cell.name:<40} {cell.seconds * 1e3:>9.1f} {cell.cpu_seconds * 1e3:>7.1f} "
                f"{cell.peer_seconds * 1e3:>9.1f} {cell.peer_cpu_seconds * 1e3:>7.1f} "
                f"{cell.seconds / cell.peer_seconds:>7.2f} {cell.ratio:>10.2f}"
                f"{' PEER FAILED' if cell.peer_failed else '' if cell.met else ' MISSED'}"
            )
        print(
            f"  {sum(cell.met for cell in cells)} of {len(cells)} cells take at most {RATIO}x the time of Polars or "
            f"Python plus 10 ms ({SPILLING_RATIO}x that of DuckDB, where both have {TIGHT}). "
            f"The peer failed in {sum(cell.peer_failed for cell in cells)} of the others."
        )


def _cells(is_wanted, rounds):
    names = [*_cases(Tables("100")).items()]
    for shape in SHAPES:
        tables = functools.cache(functools.partial(Tables, shape))
        for name, known in names:
            if is_wanted(label := f"{name}/{shape}") and not (known.in_python and shape == "10M"):
                case = _cases(tables())[name]
                yield Cell(label, *_race(label, case, _flow(case, AMPLE), _by_hand(case), rounds), RATIO)
            if known.sql and is_wanted(label := f"{name}_spilling/{shape}"):
                case = _cases(tables())[name]
                with _in_duckdb(case, tables()) as peer:
                    yield Cell(label, *_race(label, case, _flow(case, TIGHT), [peer], rounds), SPILLING_RATIO)


def _cases(tables):
    return {name: case for group in _GROUPS for name, case in group(tables).items()}


def _flow(case, limit):
    last = case.link()
    if isinstance(last, Destination):
        flow = Dataflow(last, memory_limit=limit)
        return lambda: flow.run()[str(last)].rows_out
    kept = last >> MemoryDestination()
    flow = Dataflow(kept, memory_limit=limit)
    # Taken out, or each run would start with the last one's rows still in memory, which no peer does.
    return lambda: flow.run() and vars(kept).pop("_frame")


def _by_hand(case):
    if case.in_python or not isinstance(case.by_hand(), pl.LazyFrame):
        return [case.by_hand]
    return [lambda engine=engine: case.by_hand().collect(engine=engine) for engine in ("streaming", "in-memory")]


@contextlib.contextmanager
def _in_duckdb(case, tables):
    settings = {"memory_limit": TIGHT, "preserve_insertion_order": False, "autoinstall_known_extensions": False}
    with (
        tempfile.TemporaryDirectory() as folder,
        duckdb.connect(config=settings | {"temp_directory": folder}) as database,
    ):
        for name in case.reads:
            database.register(name, getattr(tables, name).to_arrow())
        yield lambda: database.sql(case.sql).pl()


def _race(label, case, ours, peers, rounds):
    """The fastest round of ours and of the peers', in wall and CPU time. Rounds alternate, and slow cells get fewer."""
    best, digests, spent = dict.fromkeys([ours, *peers], (math.inf, math.inf)), {}, 0.0
    for number in range(rounds or _MOST_ROUNDS):
        for work in best:
            started, cpu_started = time.perf_counter(), time.process_time()
            try:
                result = work()
            except duckdb.OutOfMemoryException:  # Its time stays infinite, and the table shows that.
                continue
            seconds = time.perf_counter() - started
            best[work], spent = min(best[work], (seconds, time.process_time() - cpu_started)), spent + seconds
            if number == 0:
                digests[work] = _digest(result, case.ordered)
            del result
        if not rounds and spent > _SECONDS_A_CELL * (1 if number else 2):
            break
    # One engine may be wrong: in the streaming one, merge_sorted mixes up the rows with null keys.
    agreeing = [peer for peer in peers if digests.get(peer, digests[ours]) == digests[ours]]
    if not agreeing:
        raise SystemExit(f"{label}: the outputs differ: {[*digests.values()]}")
    return *best[ours], *min(best[peer] for peer in agreeing)


def _digest(result, ordered):
    if not isinstance(result, pl.DataFrame):
        return result
    rows = result.with_row_index("place") if ordered else result
    return result.schema, result.height, (rows.hash_rows() // 2**32).sum()
