"""Holds a stream's first rows back while a column's type is in doubt, since it cannot change once they have left."""

from __future__ import annotations

import concurrent.futures
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

import polars as pl

from airflow_dataflow_provider.compute.python.builder import FrameBuilder
from airflow_dataflow_provider.engine import Output, RunContext, held_bytes

Item = TypeVar("Item")

_PATIENCE_SECONDS = 2.0
"""How long rows may be held, counting only the time spent waiting for more."""
_PACED_PATIENCE_SECONDS = 0.01
"""The same behind a Sleep or a CustomSource, whose rows have to move on within 50 ms."""


def once_typed(
    items: Iterator[Item], convert: Callable[[Item], Iterator[Output]], builder: FrameBuilder, context: RunContext
) -> Generator[Output, None, None]:
    """What `convert` makes of each item, with the frames in the types that `builder` ends up with."""
    held: deque[pl.DataFrame] = deque()
    free_bytes, patience = context.batch_bytes, _PACED_PATIENCE_SECONDS if context.paced else _PATIENCE_SECONDS
    fetching: concurrent.futures.Future[Item | None] | None = None

    def release() -> Iterator[pl.DataFrame]:
        builder.stop_waiting()
        while held:
            yield builder.with_final_types(held.popleft())

    try:
        while True:
            if held:
                fetching, started = context.spawn(lambda: next(items, None)), time.monotonic()
                if not concurrent.futures.wait([fetching], patience).done:
                    yield from release()
                patience -= time.monotonic() - started
                item = context.result(fetching)
            else:
                item = next(items, None)
            if item is None:
                break
            for output in convert(item):
                if isinstance(output, pl.DataFrame) and (held or builder.is_waiting):
                    held.append(output)
                    free_bytes -= held_bytes(output)
                    if free_bytes < 0 or not builder.is_waiting:
                        yield from release()
                else:
                    yield output
        while held:  # No value can come now, so a column that has shown none keeps no type.
            yield builder.with_final_types(held.popleft())
    finally:
        close = getattr(items, "close", lambda: None)
        if fetching is None:
            close()
        else:
            fetching.add_done_callback(lambda _: close())  # A generator cannot be closed while it runs.
