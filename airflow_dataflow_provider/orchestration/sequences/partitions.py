"""Which flows give the same rows in partitions as in one piece, and how one partition runs its part."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import polars as pl

import airflow_dataflow_provider as components  # Its names load on first use, which keeps a DAG's parse short.
from airflow_dataflow_provider.engine import (
    INPUT,
    Blocking,
    Component,
    Dataflow,
    DataflowError,
    Destination,
    Inputs,
    InvalidFlow,
    Output,
    RunContext,
    Source,
    Step,
    Writer,
)
from airflow_dataflow_provider.orchestration.sequences.shares import Partitioning, Share


class PartitionedFlow:
    """Refuses a flow whose result would depend on the split.

    What feeds a side input, such as a Lookup's reference, runs whole in every partition. The rest runs on a share.
    """

    def __init__(self, flow: Dataflow, partitioning: Partitioning, stage: str) -> None:
        self._stage = stage
        steps = list(flow.graph())
        self._whole: set[Component] = set()
        for step in reversed(steps):
            if any(self._is_side_input(edge.target, edge.input) for edge in step.edges_out):
                self._whole.add(step.origin)
        shared = [step for step in steps if step.origin not in self._whole]
        upserts = {step.origin: keys for step in shared if (keys := _upsert_keys(step.component))}
        groups = {step.origin: by for step in shared if (by := _group_keys(step.component)) is not None}
        self._keys = groups | upserts
        """The steps at which rows with equal keys must meet, with those keys."""
        sources = [step.component for step in shared if not step.edges_in]
        self._copies_table = (
            len(sources) == 1
            and _is_table(sources[0])
            and all(_is_plain(step.component) for step in shared if step.edges_in and step.edges_out)
        )
        """Whether the `partition_by` columns reach the destinations as one table has them."""
        self.partitioning = partitioning._replace(by=partitioning.by or tuple(next(iter(upserts.values()), ())))
        for step in shared:
            self._check(step)
        self._check_unchanged(shared)

    def share_at(self, step: Step, number: int) -> Share | None:
        return None if step.origin in self._whole else Share(number, self.partitioning)

    def bind(self, step: Step, share: Share) -> Component:
        """What runs at a shared step in one partition."""
        component = step.component
        if isinstance(component, Source):
            if self._keys:
                return _hashed(component, share, unless_unique=self._copies_table)
            return component.share(share.number, share.of.partitions)
        return _guarded(component, share) if step.origin in self._keys and not self._copies_table else component

    def _is_side_input(self, target: Step, port: str) -> bool:
        return target.origin in self._whole or (port != INPUT and target.component.blocking is Blocking.NON)

    def _check(self, step: Step) -> None:
        component = step.component
        if isinstance(component, components.VoidDestination):
            return
        if whole := [
            each.source for each in step.edges_in if each.input == INPUT and each.source.origin in self._whole
        ]:
            raise self._refusal(
                f"{whole[0].name} is read whole in each partition, as a reference, so {step.name} would get its rows "
                "several times",
                "Give the reference a source of its own",
            )
        if component.max_errors or component.max_error_rate:
            raise self._refusal(
                f"each would count the errors of {step.name} by itself", "Hand the rows on and check them in one stage"
            )
        if step.origin in self._keys:
            self._check_groups(step, self._keys[step.origin])
        elif isinstance(component, Source):
            self._check_source(component)
        elif isinstance(component, Destination):
            self._check_destination(step, component)
        elif isinstance(component, components.Limit):
            raise self._refusal(f"{step.name} would let its limit through in each")
        elif component.blocking is not Blocking.NON:
            raise self._refusal(f"{step.name} is {component.blocking.value}, and would see only part of the rows")
        elif not step.edges_in:
            raise self._refusal(f"{step.name} has no rows to share out", "Drop partitions=")

    def _check_source(self, source: Source) -> None:
        if not isinstance(source, components.StageInput):
            try:
                source.share(0, self.partitioning.partitions)
            except InvalidFlow as error:
                raise InvalidFlow(f"{self._stage} cannot run in partitions: {error}") from None

    def _check_destination(self, step: Step, destination: Destination) -> None:
        if isinstance(destination, components.StageOutput):
            return
        if not isinstance(destination, components.DbDestination) or destination.mode not in ("append", "upsert"):
            raise self._refusal(
                f"each would write over what the others gave {step.name}",
                "End the stage in a StageOutput, or in a DbDestination that appends or upserts",
            )

    def _check_groups(self, step: Step, keys: list[str]) -> None:
        by = self.partitioning.by
        whole_rows = isinstance(step.component, components.Distinct) and not keys
        if not by or not (whole_rows or set(by) <= set(keys)):
            raise self._refusal(
                f"the keys of {step.name} ({', '.join(keys) or 'none'}) do not include partition_by "
                f"({', '.join(by) or 'none'}), so a group would be split",
                "Name some of its keys in partition_by=" if keys or whole_rows else "Move it to an unpartitioned stage",
            )

    def _check_unchanged(self, shared: list[Step]) -> None:
        """What a function does to the columns shows only when it runs, where `_guarded` sees it."""
        before_groups: set[Step] = set()
        for step in reversed(shared):
            if any(edge.target in before_groups or edge.target.origin in self._keys for edge in step.edges_out):
                before_groups.add(step)
                if changed := [name for name in self.partitioning.by if name in _written(step.component)]:
                    raise self._refusal(
                        f"{step.name} changes {changed[0]!r}, which is in partition_by, so a group would be split",
                        "Change it in an earlier stage",
                    )

    def _refusal(self, reason: str, fix: str = "Move it to an unpartitioned stage") -> InvalidFlow:
        return InvalidFlow(f"{self._stage} cannot run in partitions: {reason}. {fix}.")


def _group_keys(component: Component) -> list[str] | None:
    if component.blocking is Blocking.NON or isinstance(component, Source):
        return None
    if isinstance(component, components.Aggregate):
        return list(component.by)
    return list(component.on or ()) if isinstance(component, components.Distinct) else None


def _upsert_keys(component: Component) -> list[str]:
    if component.database is not None and isinstance(component, components.DbDestination):
        return list(component.keys) if component.mode == "upsert" else []
    return []


def _is_table(source: Component) -> bool:
    return isinstance(source, components.DbSource) and source.table is not None


def _is_plain(component: Component) -> bool:
    """Whether `_written` names all the columns that it fills."""
    kinds = ("Filter", "Select", "Rename", "DerivedColumn", "Validate", "Multicast", "ConditionalSplit")
    return any(type(component) is getattr(components, kind) for kind in kinds)


def _written(component: Component) -> Collection[str]:
    if isinstance(component, components.Rename):
        return component.names.values()
    return component.columns if isinstance(component, components.DerivedColumn) else ()


def _hashed(source: Any, share: Share, *, unless_unique: bool) -> Source:
    """A copy that reads everything, and keeps the rows of its share. Rejects go to the first partition."""

    def read(context: RunContext) -> Iterator[Output]:
        if unless_unique and source.is_unique_on(share.of.by, context):  # Then no rows have to meet.
            yield from source.share(share.number, share.of.partitions).read(context)
            return
        for output in source.read(context):
            if isinstance(output, pl.DataFrame):
                yield share.rows(output) if output.height else output
            elif share.number == 0:
                yield output

    bound: Any = copy.copy(source)
    bound.read = read
    return bound


def _guarded(grouping: Any, share: Share) -> Component:
    """A copy that fails on another partition's row, which only a change to the `partition_by` columns can bring."""

    def checked(batch: pl.DataFrame) -> pl.DataFrame:
        if batch.height and (share.of.numbers(batch) != share.number).any():
            raise DataflowError(
                f"the stage changed its partition_by columns ({', '.join(share.of.by)}) on the way here, so "
                "a group would be split between partitions. Change them in an earlier stage."
            )
        return batch

    def process(inputs: Inputs, context: RunContext) -> Iterable[Output]:
        return grouping.process({INPUT: map(checked, inputs[INPUT])}, context)

    def open_writer(schema: pl.Schema, context: RunContext) -> Writer:
        writer = grouping.open(schema, context)
        write = writer.write
        writer.write = lambda batch: write(checked(batch))
        return writer

    bound = copy.copy(grouping)
    if isinstance(grouping, Destination):
        bound.open = open_writer
    else:
        bound.process = process
    return bound
