"""The checked join of what parallel stages made of the same items."""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from airflow_dataflow_provider.compute.relational import BatchReader, MemoryBudget, Partitioner, numbered
from airflow_dataflow_provider.engine import ColumnError, DataflowError, RunContext, require_columns
from airflow_dataflow_provider.orchestration.sequences.hand_off import HandOff
from airflow_dataflow_provider.orchestration.sequences.shares import Share


class Rejoin:
    """Joins `branches` on `key`, and counts in `dropped` the items that are not in all of them.

    `fork` is the hand-off that they all began from. It is needed to count the items that every branch dropped.
    """

    def __init__(self, branches: Sequence[HandOff], key: Sequence[str], fork: HandOff | None = None) -> None:
        self._stages = [branch.stage for branch in branches]
        self._branches = branches
        self._key = list(key)
        self._known = [branch for branch in branches if branch.schema]
        _share_types([*self._known, *filter(None, [fork])])
        self._owners: dict[str, HandOff] = {}
        for branch in self._known:
            self._check_columns(branch)
        self._fork = fork if fork and self._known and self._has_key(fork) else None
        self.dropped = 0

    def batches(self, share: Share | None, context: RunContext) -> Iterator[pl.DataFrame]:
        # Equal keys must meet to be checked, so a share by other columns is taken after the join.
        early = share if share and set(share.of.by) <= set(self._key) else None
        budget = MemoryBudget(context)
        if len(self._known) < len(self._branches):  # A branch with no columns has no rows, so no item is left.
            if self._known:
                deque(self._join_streams(self._streams(early, self._key), budget), maxlen=0)
        else:
            masks = self._masks(early, budget)
            streams = self._streams(early)
            for joined in self._join_streams(streams, budget) if masks is None else self._join_in_step(streams, masks):
                yield joined if share is None or early else share.rows(joined)
        if share and not early and share.number:
            self.dropped = 0  # Each partition has seen them all. The first reports them.

    def _has_key(self, hand_off: HandOff) -> bool:
        return all(hand_off.schema.get(name) == self._known[0].schema[name] for name in self._key)

    def _check_columns(self, branch: HandOff) -> None:
        others = ", ".join(stage for stage in self._stages if stage != branch.stage)
        require_columns(branch.schema, self._key, f"{branch.stage} rejoins {others} on the sequence's key, but")
        for name, dtype in branch.schema.items():
            owner = self._owners.setdefault(name, branch)
            if owner.schema[name] != dtype:
                raise ColumnError(
                    f"column {name!r} is {owner.schema[name]} in {owner.stage} but {dtype} in {branch.stage}. "
                    "Parallel stages may add columns, but not change those that they share: give it a new name."
                )

    def _streams(self, share: Share | None, columns: Sequence[str] | None = None) -> list[Iterable[pl.DataFrame]]:
        """The rows of each branch, and last the keys of the fork."""
        nothing = [pl.DataFrame(schema={name: self._known[0].schema[name] for name in self._key})]
        streams = [each.batches(share, columns) if each.schema else nothing for each in self._branches]
        return [*streams, self._fork.batches(share, self._key) if self._fork else nothing]

    def _masks(self, share: Share | None, budget: MemoryBudget) -> list[pl.Series] | None:
        """Which rows of each branch are in all. None unless the keys fit in memory and come in one order."""
        streams, frames = self._streams(share, self._key), []
        for stream in streams:
            if (rows := BatchReader(stream).take_all(budget.chunk_bytes / len(streams))) is None:
                return None
            frames.append(rows)
        *branches, fork = frames
        keys = [self._checked_keys(stage, rows) for stage, rows in zip(self._stages, branches, strict=True)]
        kept = functools.reduce(lambda left, right: left.filter(_is_in(left, right)), keys)
        masks = [_is_in(each, kept) for each in keys]
        if not all(each.filter(mask).equals(kept) for each, mask in zip(keys, masks, strict=True)):
            return None
        missing = [each.filter(~mask) for each, mask in zip(keys, masks, strict=True)]
        self._count_dropped([*missing, self._keys(fork)], kept)
        return masks

    def _join_in_step(
        self, streams: Sequence[Iterable[pl.DataFrame]], masks: Sequence[pl.Series]
    ) -> Iterator[pl.DataFrame]:
        """Most stages keep the order of their items. Then rows pair up as they come, and nothing spills."""
        kept = [_masked(stream, mask) for stream, mask in zip(streams, masks, strict=False)]
        heads = [next(each) for each in kept]
        while True:
            count = min(head.height for head in heads)
            yield self._merge([head.head(count) for head in heads])
            try:
                heads = [head[count:] if head.height > count else next(kept[n]) for n, head in enumerate(heads)]
            except StopIteration:
                return

    def _join_streams(self, streams: Sequence[Iterable[pl.DataFrame]], budget: MemoryBudget) -> Iterator[pl.DataFrame]:
        """Join in memory what fits there, and split the rest into partitions that do."""
        readers = [BatchReader(stream) for stream in streams]
        taken = [reader.take_all(budget.chunk_bytes / len(self._branches)) for reader in readers]
        if all(rows is not None for rows in taken):
            yield self._join([rows for rows in taken if rows is not None])
            return
        with Partitioner(budget, streams[0]) as partitioner:
            partitioned = [
                partitioner.partition(reader if rows is None else [rows], self._key)
                for reader, rows in zip(readers, taken, strict=True)
            ]
            del taken
            *parts, hot = zip(*partitioned, strict=True)
            # These rows have one key, so two of them are enough to fail on.
            yield self._join([BatchReader(pages).take(math.inf, rows=2) for pages in hot])
            for part in parts:
                yield from self._join_streams(part, budget.deeper())

    def _join(self, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
        *branches, fork = frames
        keys = [self._checked_keys(stage, rows) for stage, rows in zip(self._stages, branches, strict=True)]
        joined = self._merge(branches)
        self._count_dropped([*keys, self._keys(fork)], self._keys(joined))
        return joined

    def _count_dropped(self, seen: Sequence[pl.DataFrame], kept: pl.DataFrame) -> None:
        keys = pl.concat(seen)
        self.dropped += keys.filter(~_is_in(keys, kept)).n_unique()

    def _merge(self, branches: Sequence[pl.DataFrame]) -> pl.DataFrame:
        joined = branches[0]
        for stage, rows in zip(self._stages[1:], branches[1:], strict=True):
            joined = self._add(joined, stage, rows)
        return joined

    def _add(self, joined: pl.DataFrame, stage: str, rows: pl.DataFrame) -> pl.DataFrame:
        left, right = self._keys(joined), self._keys(rows)
        if not left.equals(right):
            pairs = left.with_row_index("left").join(right.with_row_index("right"), left.columns, maintain_order="left")
            joined, rows = joined[pairs["left"]], rows[pairs["right"]]
        shared = set(joined.columns)
        for column in rows:
            if column.name in shared and not column.equals(mine := joined[column.name]):
                row = column.ne_missing(mine).arg_true()[0]
                raise DataflowError(
                    f"{self._owners[column.name].stage} and {stage} have different values in column {column.name!r}. "
                    "Parallel stages may add columns, but not change those that they share: give it a new name, "
                    "or change it in a stage of its own.",
                    f"For the item {self._item(rows, row)}: {mine[row]!r:.200} and {column[row]!r:.200}.",
                )
        return joined.hstack([column for column in rows if column.name not in shared])

    def _checked_keys(self, stage: str, rows: pl.DataFrame) -> pl.DataFrame:
        keys = self._keys(rows)
        cannot = f"so it cannot rejoin {', '.join(other for other in self._stages if other != stage)}"
        if null := [name for name in self._key if rows[name].has_nulls()]:
            raise DataflowError(
                f"{stage} has an item whose key {null[0]!r} is null, {cannot}. Fill the key, or drop such items."
            )
        if keys.hash_rows().n_unique() < keys.height and keys.is_duplicated().any():
            raise DataflowError(
                f"{stage} has a repeated key ({', '.join(self._key)}), {cannot}. "
                "Give the sequence a key= that tells every item apart.",
                f"The first: {self._item(rows, keys.is_duplicated().arg_true()[0])}.",
            )
        return keys

    def _keys(self, rows: pl.DataFrame) -> pl.DataFrame:
        return numbered(rows, self._key)

    def _item(self, rows: pl.DataFrame, row: int) -> str:
        return ", ".join(f"{name}={rows[name][row]!r:.200}" for name in self._key)


def _share_types(hand_offs: Sequence[HandOff]) -> None:
    """A column that has no type in one hand-off is read with the type that another gives it."""
    known = {name: dtype for each in reversed(hand_offs) for name, dtype in each.schema.items() if dtype != pl.Null}
    for each in hand_offs:
        each.schema.update({name: known[name] for name in known if each.schema.get(name) == pl.Null})


def _is_in(keys: pl.DataFrame, others: pl.DataFrame) -> pl.Series:
    """Compares hashes, which takes far less memory than a join. `_masks` compares the keys, to catch a collision."""
    if keys.equals(others):
        return pl.repeat(True, keys.height, eager=True)
    return keys.hash_rows().is_in(others.hash_rows().implode())


def _masked(batches: Iterable[pl.DataFrame], mask: pl.Series) -> Iterator[pl.DataFrame]:
    start = 0
    for batch in batches:
        yield batch.filter(mask.slice(start, batch.height))
        start += batch.height
