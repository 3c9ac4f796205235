"""Runs each case on each shape at two sizes, each in a fresh process, and reads how far its peak rises."""

import importlib
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from airflow_dataflow_provider import Dataflow, Destination, VoidDestination
from benchmarks.memory.cases import CASES, FLAT_ONLY, WRITTEN_BY
from benchmarks.memory.extremes import EXTREMES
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
    for cell, rises in _cells(is_wanted):
        verdicts.append(max(rises) <= LIMIT_MB + ALLOWANCE_MB and rises[-1] - rises[0] <= GROWTH_MB)
        print(f"{'met   ' if verdicts[-1] else 'MISSED'} memory/{cell:<36}", *rises, "MB", flush=True)
    print(f"{sum(verdicts)} of {len(verdicts)} cells met")


def _cells(is_wanted):
    for case in CASES:
        steps = [each for each in (WRITTEN_BY.get(case), case) if each]
        for shape in SHAPES:
            if is_wanted(cell := f"{case}/{shape}"):
                yield cell, [_measure(*(partial(_link, each, shape, size) for each in steps)) for size in SIZES_MB]
    for link in EXTREMES:
        if is_wanted(cell := f"extremes/{link.__name__}"):
            yield cell, [_measure(link)]


def _link(case, shape, size, folder):
    return CASES[case](lambda: Rows(shape, size * 10**6, is_flat=case in FLAT_ONLY), folder)


def _measure(*links):
    """The rise of the last flow. Those before it make its input."""
    with tempfile.TemporaryDirectory() as folder:
        for link in links:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                rise = pool.submit(_rise, link, Path(folder)).result()
    return rise


def _rise(link, folder):
    last = link(folder)
    last = last if isinstance(last, Destination) else last >> VoidDestination()
    flow = Dataflow(last, memory_limit=f"{LIMIT_MB}MB", optimize=False)  # Or no unused column would be carried.
    before = _megabytes("VmRSS")
    flow.run()
    return _megabytes("VmHWM") - before


def _megabytes(field):
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024 // 10**6
