from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.engine import (
    INPUT,
    Awaited,
    ColumnUse,
    Duration,
    Inputs,
    Options,
    RunContext,
    Stream,
    awaited_list,
    to_seconds,
)


class WaitTransformation(Stream):
    """Holds its rows until all that it names have fired, then passes them on in order.

    It takes rows in meanwhile, to disk past its share of memory, so that its upstream can finish. It fails at once if
    something that it names no longer can fire.

    Args:
        wait_for: Components, signals, futures or events. The list `.wait_for` can also be set later.
        timeout: How long to wait before raising `WaitTimeout`; a bare number is seconds. By default there is no
            limit, but in a task it is Airflow's sensor timeout.

    Example:
        >>> early = MemorySource([{"row": "first"}])
        >>> late = MemorySource([{"row": "second"}]) >> WaitTransformation(early)
        >>> out = [late, early] >> MemoryDestination()
        >>> _ = Dataflow(out).run()
        >>> show(out)
        | row    |
        |--------|
        | first  |
        | second |
    """

    holds_rows = True

    def __init__(
        self, *wait_for: Awaited | Sequence[Awaited], timeout: Duration | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(**options)
        self.wait_for = [awaited for each in wait_for for awaited in awaited_list(each)]
        self.wait_timeout = None if timeout is None else to_seconds(timeout)

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(passes_rest=True)

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[pl.DataFrame]:
        # The engine does the waiting, as for any component with `wait_for`.
        return inputs[INPUT]
