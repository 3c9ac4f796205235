"""Parses the next blocks of a file while the flow works on this one."""

from __future__ import annotations

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

import polars as pl

from airflow_dataflow_provider.engine import RunContext

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_AHEAD = 4


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], context: RunContext) -> Iterator[Result]:
    """Like `map`, with a few calls under way at once. The first needs no thread, as it is often the only one."""
    items = iter(items)
    yield from map(function, itertools.islice(items, 1))
    running: deque[Future[Result]] = deque()
    for item in items:
        running.append(context.spawn(functools.partial(function, item)))
        if len(running) >= min(pl.thread_pool_size() + 1, _MAX_AHEAD):  # One spare, so that no core waits for the GIL.
            yield context.result(running.popleft())
    while running:
        yield context.result(running.popleft())
