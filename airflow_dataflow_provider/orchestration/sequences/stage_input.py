from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, Unpack

import polars as pl

from airflow_dataflow_provider.engine import InvalidFlow, RunContext, Source, SourceOptions
from airflow_dataflow_provider.orchestration.sequences.hand_off import HandOff
from airflow_dataflow_provider.orchestration.sequences.rejoin import Rejoin
from airflow_dataflow_provider.orchestration.sequences.shares import Share
from airflow_dataflow_provider.orchestration.sequences.staging import Staging


@dataclass
class Items:
    """What one `StageInput` reads in one task."""

    staging: Staging
    branches: Mapping[str, Sequence[str]]
    """Each stage's addresses. Several stages are joined on `key`."""
    key: Sequence[str] = ()
    fork: tuple[str, Sequence[str]] | None = None
    share: Share | None = None
    dropped: int = 0

    def batches(self, context: RunContext) -> Iterator[pl.DataFrame]:
        root = self.staging.root(context)
        branches = [HandOff(stage, root, addresses, context) for stage, addresses in self.branches.items()]
        if len(branches) > 1:
            rejoin = Rejoin(branches, self.key, self.fork and HandOff(self.fork[0], root, self.fork[1], context))
            try:
                yield from rejoin.batches(self.share, context)
            finally:
                self.dropped = rejoin.dropped
            context.log.info("%s joined %s. Items dropped: %d", context.name, ", ".join(self.branches), self.dropped)
        else:
            yield from branches[0].batches(self.share)


class StageInput(Source):
    """Reads the items that the stage before handed on, in a `TransformationSequence`.

    After parallel stages it joins their items on the sequence's `key`. An item that any of them dropped is dropped and
    counted. A null or repeated key, or a shared column whose values differ, is an error.

    Args:
        stage: An earlier stage, to read its items alone.

    Example:
        >>> from airflow.sdk import DAG
        >>> orders = MemorySource([{"id": 1, "net": 10.0}])
        >>> tax = DerivedColumn({"tax": pl.col("net") * 0.2})
        >>> with DAG("sales"), TransformationSequence("enrich") as sequence:
        ...     first = sequence.add_stage("read", Dataflow(orders >> StageOutput()))
        ...     second = sequence.add_stage("tax", Dataflow(StageInput() >> tax >> ParquetDestination("taxed.parquet")))
        >>> second.upstream_task_ids
        {'enrich.read'}
    """

    holds_rows = True

    def __init__(self, stage: str | None = None, **options: Unpack[SourceOptions]) -> None:
        super().__init__(**options)
        if stage is not None and not isinstance(stage, str):
            raise InvalidFlow(f"{self} takes the name of one stage, not a {type(stage).__name__}.")
        self.stage = stage
        self._items: Items | None = None

    def reading(self, items: Items) -> Self:
        """The copy that runs in a stage's task."""
        bound = copy.copy(self)
        bound._items = items
        bound.holds_rows = len(items.branches) > 1
        return bound

    def share(self, index: int, count: int) -> Self:
        """It needs no copy, since its stage sets the share in `Items`."""
        return self

    def read(self, context: RunContext) -> Iterator[pl.DataFrame]:
        if self._items is None:
            raise InvalidFlow("it runs only in a stage. Give this flow to TransformationSequence.add_stage().")
        return self._items.batches(context)
