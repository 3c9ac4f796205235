"""Parses the next blocks of a file while the flow works on this one."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import polars as pl

from airflow_dataflow_provider.engine import RunContext

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 3


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], context: RunContext) -> Iterator[Result]:
    """Like `map`, with a few calls under way at once. The first goes alone, so that the flow starts sooner."""
    items = iter(items)
    yield from map(function, itertools.islice(items, 1))
    threads = min(pl.thread_pool_size(), _MAX_THREADS)
    running: deque[Future[Result]] = deque()
    # The same threads serve every item, since each new one would take memory of its own from the allocators.
    pool = ThreadPoolExecutor(threads, f"dataflow {context.name}")
    try:
        for item in items:
            running.append(pool.submit(function, item))
            while running and (len(running) > threads or running[0].done()):
                yield context.result(running.popleft())
        while running:
            yield context.result(running.popleft())
    finally:
        pool.shutdown(cancel_futures=True)
