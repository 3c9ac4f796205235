"""Runs a mode's statements on the staged rows: on all at once, or else in an order that finds the bad ones."""

from __future__ import annotations

import contextlib
import graphlib
from collections import Counter
from collections.abc import Callable, Iterator

import polars as pl
import sqlalchemy as sa

from airflow_dataflow_provider.connectors.sql.dialects.base import ONE, Expression
from airflow_dataflow_provider.connectors.sql.modes import Mode
from airflow_dataflow_provider.connectors.sql.refusals import Refusals
from airflow_dataflow_provider.connectors.sql.staging import RECORD, Stage, numbers, temporary
from airflow_dataflow_provider.connectors.sql.table import Table
from airflow_dataflow_provider.engine import DataflowError

_RANK, _LAST, _POSITION, _STEP = (f"dataflow_{name}" for name in ("rank", "last", "position", "step"))


class Application:
    """Of the rows with one key, the last that the database accepts is applied. The others are only tried."""

    def __init__(self, mode: Mode, stage: Stage, refusals: Refusals) -> None:
        self._mode = mode
        self._stage = stage
        self._refusals = refusals
        self._dialect = mode.target.dialect
        self._changes: Counter[str] = Counter()
        """The counts of the rows that the latest statements changed."""

    def run(self) -> None:
        stage = self._stage
        repeats = stage.may_repeat_keys()
        for rows, reason in self._mode.unfit_rows(stage, repeats):
            self._reject(rows, reason)
        if repeats and self._mode.takes_last_row:
            self._apply_in_order(stage.table)
            return
        change = self._change(stage.core.alias("dataflow_rows"))
        if self._refusals.attempt(change) is None:
            self._mode.changes += self._changes
        else:
            self._apply_in_order(stage.table, by_key=False)

    def _reject(self, records: sa.Select[tuple[int]], reason: str) -> None:
        if found := sorted(record for (record,) in self._dialect.execute(records)):
            for record in found:
                self._refusals.add(record, reason)
            self._remove(self._stage.table, self._listed(found))

    def _apply_in_order(self, rows: Table, *, by_key: bool = True, tries_all: bool = True) -> None:
        dialect, ordered = self._dialect, self._ordered(rows, by_key)
        step, rank = ordered.core.c[_STEP], ordered.core.c[_RANK]
        part = sa.select(ordered.core).where(step >= sa.bindparam("low"), step < sa.bindparam("high"))
        change = self._change(part.subquery("dataflow_rows"))
        rounds = dialect.execute(sa.select(sa.func.min(step), sa.func.max(step)).group_by(rank).order_by(rank))
        if not rounds:
            return
        refused = list(self._isolate(ordered, change, *rounds[0], keep=True))
        overridden = [
            each for ends in rounds[1:] if tries_all for each in self._isolate(ordered, change, *ends, keep=False)
        ]
        if refused and len(rounds) > 1:  # An earlier row stands in for each last row that was refused.
            listed = self._listed(refused + overridden)
            self._remove(ordered, listed)
            others = sa.select(*(ordered.core.c[name] for name in rows.columns)).where(
                ordered.core.c[_LAST].in_(listed)
            )
            self._apply_in_order(temporary(dialect, others, rows), tries_all=False)

    def _isolate(
        self, ordered: Table, change: Callable[..., None], first: int, last: int, *, keep: bool
    ) -> Iterator[int]:
        """Yields the records that are refused."""
        made: Counter[str] = Counter()

        def change_part(low: int, high: int) -> None:
            change(low=low, high=high)
            made.update(self._changes)

        for step, reason in self._refusals.isolate(change_part, first, last + 1, keep=keep):
            query = sa.select(ordered.core.c[RECORD]).where(ordered.core.c[_STEP] == sa.literal(step))
            (record,), *others = self._dialect.execute(query)
            if others:
                raise DataflowError(
                    "the database refuses rows that refer to each other in a circle, and none can be loaded alone. "
                    "Correct them, or load the references with a later update.",
                    f"Reason: {reason}",
                )
            self._refusals.add(record, reason)
            yield record
        if keep:
            self._mode.changes += made

    def _change(self, rows: sa.FromClause) -> Callable[..., None]:
        """Compiled once, as it may run for each row."""
        dialect = self._dialect
        statements = [(count, *dialect.compile(statement)) for count, statement in self._mode.statements(rows)]

        def change(**bounds: int) -> None:
            self._changes = Counter()
            for count, sql, parameters in statements:
                dialect.run(sql, **parameters | bounds)
                self._changes[count] += max(dialect.cursor.rowcount, 0)

        return change

    def _ordered(self, rows: Table, by_key: bool) -> Table:
        """The rows with their steps: each key's last row first, and among those, parents before children."""
        source: sa.FromClause = rows.core
        record = position = rows.core.c[RECORD]
        if (positions := self._parents_first(rows)) is not None:
            source = rows.core.join(positions.core, positions.core.c[RECORD] == record)
            position = positions.core.c[_POSITION]
        key = self._stage.key_of(rows.core)
        rank: Expression = sa.func.row_number().over(partition_by=key, order_by=record.desc()) if by_key else ONE
        last: Expression = sa.func.max(record).over(partition_by=key) if by_key else record
        ranked = sa.select(rows.core, rank.label(_RANK), last.label(_LAST), position.label(_POSITION))
        inner = ranked.select_from(source).subquery("dataflow_ranked")
        step = sa.func.dense_rank().over(order_by=[inner.c[_RANK], inner.c[_POSITION]])
        return temporary(self._dialect, sa.select(inner, step.label(_STEP)), rows, [_STEP])

    def _parents_first(self, rows: Table) -> Table | None:
        """A position for each record, where the table refers to itself. Rows in a circle share the last."""
        parents: dict[int, set[int]] = {}
        for key in self._mode.target.table.parents:
            names = [*key.parent_columns, *key.columns]
            if key.is_recursive and rows.columns.keys() >= set(names):
                width = len(key.columns)
                values = [rows.core.c[name].label(f"c{place}") for place, name in enumerate(names)]
                links = self._dialect.execute(
                    sa.select(rows.core.c[RECORD], *values).order_by(rows.core.c[RECORD].desc())
                )
                records = {repr(link[1 : 1 + width]): link[0] for link in links}
                for record, *link in reversed(links):
                    parent = records.get(repr(tuple(link[width:])), record) if None not in link[width:] else record
                    parents.setdefault(record, set()).update({parent} - {record})
        if not parents:
            return None
        sorter, order = graphlib.TopologicalSorter(parents), []
        with contextlib.suppress(graphlib.CycleError):
            sorter.prepare()
        while ready := sorted(sorter.get_ready()):
            order += ready
            sorter.done(*ready)
        positions = dict.fromkeys(parents, len(order)) | {record: place for place, record in enumerate(order)}
        return numbers(self._dialect, pl.DataFrame({RECORD: list(positions), _POSITION: list(positions.values())}))

    def _listed(self, records: list[int]) -> sa.Select[tuple[int]]:
        return sa.select(numbers(self._dialect, pl.DataFrame({RECORD: records})).core)

    def _remove(self, rows: Table, records: sa.Select[tuple[int]]) -> None:
        self._dialect.execute(sa.delete(rows.core).where(rows.core.c[RECORD].in_(records)))
