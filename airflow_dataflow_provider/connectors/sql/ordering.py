"""Loads a flow's parents before their children, so that no row is rejected for a parent that is on its way."""

from __future__ import annotations

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future

from airflow_dataflow_provider.connectors.sql.connections import dialect_for
from airflow_dataflow_provider.connectors.sql.destination import table_destinations
from airflow_dataflow_provider.connectors.sql.table import TableName
from airflow_dataflow_provider.connectors.sql.target import Target
from airflow_dataflow_provider.engine import Component, RunContext, Signal, Step, reachable

_FAILURE_CHECK_SECONDS = 0.1


class LoadOrder:
    def __init__(self, context: RunContext) -> None:
        self._graph = context.graph
        self._destinations = table_destinations(context)
        self._loaded: dict[str, Future[None]] = {step.name: Future() for step in self._destinations}
        self._parents: dict[Step, list[Step]] = defaultdict(list)
        self._lock = threading.Lock()

    @classmethod
    def of(cls, context: RunContext) -> LoadOrder:
        return context.shared("load order", lambda: contextlib.nullcontext(cls(context)))

    def plan(self, target: Target) -> str | None:
        """Note which destinations this one has to follow. Returns the name of one that it should follow, but cannot."""
        context, absent = target.context, None
        for parent in self._parents_of(target):
            mine, theirs = target.options, self._destinations[parent]
            shares = theirs.publish == mine.publish and (theirs.conn_id == mine.conn_id or target.dialect.exclusive)
            with self._lock:
                if (shares or theirs.publish == "early") and not self._may_wait_for(parent, context.step):
                    self._parents[context.step].append(parent)
                else:
                    absent = parent.name
        return absent

    def has_parents(self, context: RunContext) -> bool:
        return bool(self._parents[context.step])

    def wait(self, context: RunContext) -> None:
        """A destination that publishes after a failure is not halted by it, so it looks for one."""
        for parent in self._parents[context.step]:
            while not context.run_failed and not context.wait(self._loaded[parent.name], _FAILURE_CHECK_SECONDS):
                pass

    def mark_loaded(self, context: RunContext) -> None:
        """Its children can now see its rows."""
        if not self._loaded[context.name].done():
            self._loaded[context.name].set_result(None)

    def _parents_of(self, target: Target) -> Iterator[Step]:
        context = target.context
        parents = [key.parent for key in target.table.parents if not key.is_recursive]
        for step, other in self._destinations.items() if parents else ():
            name = TableName.parse(other.table)
            if step is context.step or context.attempts.published(step.name) or not any(map(name.may_be, parents)):
                continue
            is_here = other.conn_id == target.options.conn_id
            if is_here or dialect_for(other.conn_id, context).identity == target.dialect.identity:
                yield step

    def _may_wait_for(self, waiter: Step, awaited: Step) -> bool:
        def before(step: Step) -> list[Step]:
            waits = [self._graph.steps[each] for each in step.awaited if each in self._graph.steps]
            return [*(edge.source for edge in step.edges_in), *waits, *self._parents[step]]

        earlier = reachable([waiter], before)
        # What `on_completion` does is unknown. It may set an event that the waiter needs.
        has_event = any(not isinstance(each, Component | Signal) for step in earlier for each in step.awaited)
        return awaited in earlier or (has_event and awaited.component.on_completion is not None)
