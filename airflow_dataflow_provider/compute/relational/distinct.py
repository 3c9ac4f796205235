"""The first row of each key, among any number of rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.compute.relational.frames import columns_of
from airflow_dataflow_provider.compute.relational.memory import MemoryBudget
from airflow_dataflow_provider.compute.relational.order import SortOrder
from airflow_dataflow_provider.compute.relational.reader import BatchReader, ascends, while_ascending
from airflow_dataflow_provider.compute.relational.spill import Partitioner, SpilledRows
from airflow_dataflow_provider.engine import compact, detach, size_of

_PROMPT_KEYS = 2**16
"""Up to this many keys, new rows leave with their batch."""
_GROWTH = 7
_MAX_PARTS = 128
_ASCENDING_BYTES = 16 * 2**20
_FEW_COLUMNS = 2
_FEW_VALUES = 20_000
_STREAMING_ROWS = 500_000
"""From here on, the streaming engine's smaller tables and several threads repay its slower start."""


def distinct_rows(
    batches: Iterable[pl.DataFrame], seen_keys: Iterable[pl.DataFrame], budget: MemoryBudget
) -> Iterator[pl.DataFrame]:
    """The first row of each key that is not among `seen_keys`."""
    reader, known = BatchReader(batches), BatchReader(seen_keys)
    keys = known.empty.columns
    seen = known.take(budget.chunk_bytes)
    # Each step hashes all the keys so far, so steps grow with them. Rows read back from disk go a chunk at a time.
    while known.ended and not reader.ended and size_of(seen) <= budget.chunk_bytes // 2:
        step = math.inf if budget.depth else _GROWTH * seen.height if seen.height > _PROMPT_KEYS else 0
        rows = reader.take(budget.chunk_bytes, step)
        yield (rows := _new(rows, seen))
        if rows.height and not reader.ended:
            seen = pl.concat([seen, compact(columns_of(rows, keys))], rechunk=seen.height < _PROMPT_KEYS)
        del rows
    if reader.ended:
        return
    with Partitioner(budget, batches, _MAX_PARTS) as partitioner:
        with budget.context.spool() as spool:
            every_key: Iterable[pl.DataFrame] = itertools.chain([seen], known)
            if not budget.depth and seen.height and ascends(seen[keys[0]]):
                every_key = SpilledRows(spool, known.empty, budget.context)
                every_key.extend(seen)
                seen = _highest(seen)
                yield from _distinct_while_ascending(reader, seen, every_key, budget)
                if not reader.has_rows():
                    return
            del seen
            *seen_parts, seen_hot = partitioner.partition(every_key, keys)
            del every_key
        *parts, hot = partitioner.partition(itertools.chain([reader.empty], reader), keys)
        for part, seen_part in zip(parts, seen_parts, strict=True):
            if part.pages:
                yield from distinct_rows(part, seen_part, budget.deeper())
        if not seen_hot.pages:
            yield next(iter(hot)).head(1)


def _distinct_while_ascending(
    reader: BatchReader, seen: pl.DataFrame, every_key: SpilledRows, budget: MemoryBudget
) -> Iterator[pl.DataFrame]:
    """While the first column ascends, only its last value can repeat. All keys go to disk, in case the order breaks."""
    ascending = BatchReader(while_ascending(reader, seen.columns[0], after=seen))
    while not ascending.ended and size_of(seen) <= budget.chunk_bytes // 2:
        yield (rows := _new(ascending.take(min(budget.chunk_bytes, _ASCENDING_BYTES)), seen))
        every_key.extend(keys := columns_of(rows, seen.columns))
        seen = _highest(seen.vstack(keys))


def _highest(keys: pl.DataFrame) -> pl.DataFrame:
    """Of keys whose first column ascends, those with its last value."""
    order = SortOrder(keys.columns[0])
    return detach(keys.slice(order.count_before(keys, order.key_at(keys, -1))))


def _new(rows: pl.DataFrame, seen: pl.DataFrame) -> pl.DataFrame:
    is_new = _is_first(seen.vstack(columns_of(rows, seen.columns))).slice(seen.height)
    return rows if is_new.all() else rows.filter(is_new)


def _is_first(keys: pl.DataFrame) -> pl.Series:
    """Whether each row is the first with its values."""
    if keys.width <= _FEW_COLUMNS or keys.width * keys.height < _FEW_VALUES:
        return _is_first_by_value(keys)
    # Comparing many columns is slow, and needless for a row whose hash no other has.
    hashes, is_first = keys.hash_rows(), pl.Series([True]).new_from_index(0, keys.height)
    ordered = hashes.to_numpy(writable=True)
    ordered.sort()  # NumPy does this in a fraction of the time that a hash table takes.
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return is_first
    if len(repeated) > keys.height // 2:
        return _is_first_by_value(keys)
    suspects = hashes.is_in(pl.Series(repeated).implode())
    return is_first.scatter(suspects.arg_true(), _is_first_by_value(keys.filter(suspects)))


def _is_first_by_value(keys: pl.DataFrame) -> pl.Series:
    is_plain = keys.width == 1 and not keys.dtypes[0].is_nested()
    values = keys.to_series() if is_plain else keys.to_struct()
    if len(values) < _STREAMING_ROWS:
        return values.is_first_distinct()
    return values.to_frame("key").lazy().select(pl.first().is_first_distinct()).collect(engine="streaming").to_series()
