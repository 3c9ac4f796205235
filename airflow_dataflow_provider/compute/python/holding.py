"""Holds a stream's first rows back while a column's type is in doubt, since it cannot change once they have left."""

from __future__ import annotations

import concurrent.futures
import functools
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
    held: deque[Callable[[], pl.DataFrame]] = deque()
    spool = context.spool()
    free_bytes, patience = context.batch_bytes, _PACED_PATIENCE_SECONDS if context.paced else _PATIENCE_SECONDS
    fetching: concurrent.futures.Future[Item | None] | None = None

    def release() -> Iterator[pl.DataFrame]:
        builder.stop_waiting()
        yield from drain()

    def drain() -> Iterator[pl.DataFrame]:
        while held:
            yield builder.with_final_types(held.popleft()())
        spool.close()

    def hold(frame: pl.DataFrame) -> bool:
        """Whether the wait can go on. Past the room in memory, only for a later step that needs the type."""
        nonlocal free_bytes
        free_bytes -= held_bytes(frame)
        spills = free_bytes < 0 and not context.paced and any(context.trace(name).is_read for name in builder.blank)
        held.append(functools.partial(spool.read, spool.append(frame)) if spills else lambda: frame)
        return builder.is_waiting and (free_bytes >= 0 or spills)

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
                    if not hold(output):
                        yield from release()
                else:
                    yield output
        yield from drain()  # No value can come now, so a column that has shown none keeps no type.
    finally:
        close = getattr(items, "close", lambda: None)
        if fetching is None:
            close()
        else:
            fetching.add_done_callback(lambda _: close())  # A generator cannot be closed while it runs.
