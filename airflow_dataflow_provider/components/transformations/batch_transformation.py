from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.compute.python import user_function
from airflow_dataflow_provider.engine import DataflowError, Map, Options


class BatchTransformation(Map):
    """Calls a function with each batch as a Polars frame. It returns a frame, with the same columns every time.

    Batches come in any size, so the function must treat each row on its own. For windows, ranks and totals, use
    `BlockTransformation`. If it raises, the run fails.

    Args:
        fn: The function. With no rows to come, it gets an empty frame to show its columns, and may fail on that.

    Example:
        >>> people = MemorySource({"name": ["Ada", "Alan"]})
        >>> shout = BatchTransformation(lambda batch: batch.select(pl.col("name").str.to_uppercase()))
        >>> kept = people >> shout >> MemoryDestination()
        >>> _ = Dataflow(people).run()
        >>> show(kept)
        | name |
        |------|
        | ADA  |
        | ALAN |
    """

    def __init__(self, fn: Callable[[pl.DataFrame], pl.DataFrame | pl.LazyFrame], **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.fn = user_function(fn, self, may_yield=False)

    def transform(self, batch: pl.DataFrame) -> pl.DataFrame:
        if batch.height:
            return self._call(batch)
        with contextlib.suppress(Exception):
            return self._call(batch).clear()
        return pl.DataFrame()

    def _call(self, batch: pl.DataFrame) -> pl.DataFrame:
        result = self.fn(batch.clone())  # Other targets of the same output share the batch.
        if not isinstance(result, pl.DataFrame | pl.LazyFrame):
            raise DataflowError(f"its function returned a {type(result).__name__}. Return a Polars frame.")
        return result.collect() if isinstance(result, pl.LazyFrame) else result.clone()
