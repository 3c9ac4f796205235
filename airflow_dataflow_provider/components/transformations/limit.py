from __future__ import annotations

from collections.abc import Iterator
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.engine import (
    INPUT,
    Blocking,
    ColumnUse,
    Inputs,
    InvalidFlow,
    Options,
    RunContext,
    Stream,
)


class Limit(Stream):
    """Lets the first rows through, and then stops what is upstream, unless something else still reads it.

    Args:
        n: How many rows.

    Example:
        >>> import itertools
        >>> endless = CustomSource(lambda: ({"n": n} for n in itertools.count()))
        >>> kept = endless >> Limit(2) >> MemoryDestination()
        >>> _ = Dataflow(endless).run()
        >>> show(kept)
        | n |
        |---|
        | 0 |
        | 1 |
    """

    blocking = Blocking.NON
    partitionable = False
    stops_early = True

    def __init__(self, n: int, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        if not isinstance(n, int) or isinstance(n, bool) or n < 0:
            raise InvalidFlow(f"{self}: n is a whole number of rows from 0, not {n!r}.")
        self.n = self.reads_first = n

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(passes_rest=True)

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[pl.DataFrame]:
        wanted = self.n
        for batch in inputs[INPUT]:
            yield batch.head(min(wanted, batch.height))
            wanted -= batch.height
            if wanted <= 0:
                return
