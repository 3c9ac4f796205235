from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from airflow_dataflow_provider.compute.relational.keys import columns_of


def with_key_starts(batches: Iterable[pl.DataFrame], keys: Sequence[str]) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
    """Each batch, with a mask of the rows whose key is not that of the row before."""
    last: pl.DataFrame | None = None
    for batch in batches:
        these = columns_of(batch, keys)
        before = pl.concat([these.head(1) if last is None else last, these], rechunk=False).head(batch.height)
        starts = functools.reduce(operator.or_, map(pl.Series.ne_missing, these, before))
        if batch.height:
            starts = starts.scatter(0, True) if last is None else starts
            last = these.tail(1)
        yield batch, starts
