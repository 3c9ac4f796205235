from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NamedTuple, Self, Unpack

import polars as pl

from airflow_dataflow_provider.engine import Destination, InvalidFlow, Options, RunContext, Writer
from airflow_dataflow_provider.orchestration.sequences.hand_off_writer import HandOffWriter
from airflow_dataflow_provider.orchestration.sequences.shares import Partitioning
from airflow_dataflow_provider.orchestration.sequences.staging import Staging


class Target(NamedTuple):
    """Where a `StageOutput` writes in one attempt."""

    staging: Staging
    address: str
    partitioning: Partitioning | None = None
    """That of the stages which will read it."""
    clean_up: Callable[[RunContext], None] | None = None


class StageOutput(Destination):
    """Hands its rows to the next stages of a `TransformationSequence`, as typed files under its `staging`.

    They see the rows once this stage's task has succeeded. A stage has at most one.

    Example:
        >>> from airflow.sdk import DAG
        >>> orders = MemorySource([{"id": 1, "net": 10.0}])
        >>> with DAG("sales"), TransformationSequence("enrich") as sequence:
        ...     first = sequence.add_stage("read", Dataflow(orders >> StageOutput()))
        ...     second = sequence.add_stage("save", Dataflow(StageInput() >> ParquetDestination("orders.parquet")))
        >>> first.downstream_task_ids
        {'enrich.save'}
    """

    transactional = False  # Nothing in its own flow can read it, so a wait on it need not see its rows.
    partitionable = True
    publishes = True

    def __init__(self, **options: Unpack[Options]) -> None:
        if "publish" in options:
            raise InvalidFlow("StageOutput has no argument publish=: its rows pass on when the stage has succeeded.")
        super().__init__(**options)
        self._target: Target | None = None

    def writing(self, target: Target) -> Self:
        """The copy that runs in a stage's task."""
        bound = copy.copy(self)
        bound._target = target
        return bound

    def open(self, schema: pl.Schema, context: RunContext) -> Writer:
        if self._target is None:
            raise InvalidFlow("it runs only in a stage. Give this flow to TransformationSequence.add_stage().")
        staging, address, partitioning, clean_up = self._target
        root = staging.root(context)
        staging.mark(address, root)
        if clean_up is not None:
            clean_up(context)
        return HandOffWriter(root / address, schema, partitioning, context)
