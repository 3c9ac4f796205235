"""Rows often come in the order of an id. While they do, there is no need to bring equal keys together."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.keys import SortOrder
from airflow_dataflow_provider.compute.relational.spilling.feed import Feed


def ascends(key: pl.Series) -> bool:
    is_plain = key.dtype.is_integer() or key.dtype.is_temporal() or key.dtype == pl.String
    return is_plain and not key.has_nulls() and key.is_sorted()


def while_ascending(feed: Feed, key: str, after: pl.DataFrame | None = None) -> Iterator[pl.DataFrame]:
    """The next batches, up to the first that breaks the order of `key`, which stays in the feed.

    With `after`, they must go on from the last of those rows.
    """
    order = SortOrder(key)
    highest = None if after is None else order.key_at(after, -1)
    yield feed.empty
    for batch in feed:
        if batch.height:
            if not ascends(batch[key]) or (highest is not None and order.key_at(batch, 0) < highest):
                feed.give_back(batch)
                return
            highest = order.key_at(batch, -1)
            yield batch
