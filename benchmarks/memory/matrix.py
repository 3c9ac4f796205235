"""Runs each case on each shape at two sizes, each in a fresh process, and reads how far its peak rises."""

import importlib
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from airflow_dataflow_provider import Dataflow, Destination, VoidDestination
from benchmarks.memory.cases import CASES, FLAT_ONLY, WRITTEN_BY
from benchmarks.memory.shapes import SHAPES, Rows

LIMIT_MB = 32
ALLOWANCE_MB = 300
SIZES_MB = (50, 500)
GROWTH_MB = 100
"""More than this between the two sizes is growth. Less is buffers that the small input does not fill."""


def run(is_wanted):
    """Call it before Polars has run a query, which a forked process would not survive."""
    for module in ("numpy", "pyarrow", "airflow.sdk"):
        importlib.import_module(module)
    verdicts = []
    for case in CASES:
        for shape in SHAPES:
            if is_wanted(cell := f"{case}/{shape}"):
                small, large = (_measure(case, shape, size) for size in SIZES_MB)
                verdicts.append(max(small, large) <= LIMIT_MB + ALLOWANCE_MB and large - small <= GROWTH_MB)
                print(f"{'met   ' if verdicts[-1] else 'MISSED'} memory/{cell:<36} {small:5} {large:5} MB", flush=True)
    print(f"{sum(verdicts)} of {len(verdicts)} cells met")


def _measure(case, shape, size):
    with tempfile.TemporaryDirectory() as folder:
        for each in filter(None, [WRITTEN_BY.get(case), case]):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                rise = pool.submit(_rise, each, shape, size, Path(folder)).result()
    return rise


def _rise(case, shape, size, folder):
    last = CASES[case](lambda: Rows(shape, size * 10**6, is_flat=case in FLAT_ONLY), folder)
    flow = Dataflow(last if isinstance(last, Destination) else last >> VoidDestination(), memory_limit=f"{LIMIT_MB}MB")
    before = _megabytes("VmRSS")
    flow.run()
    return _megabytes("VmHWM") - before


def _megabytes(field):
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 // 10**6
