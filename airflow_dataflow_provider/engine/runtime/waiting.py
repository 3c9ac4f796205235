"""Holds a component back until all that it names have fired."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_dataflow_provider.engine.model.component import Component
from airflow_dataflow_provider.engine.model.contracts import Awaited, Signal
from airflow_dataflow_provider.engine.model.errors import DataflowError, Halt, WaitTimeout

if TYPE_CHECKING:
    from airflow_dataflow_provider.engine.model.graph import Graph
    from airflow_dataflow_provider.engine.runtime.node import Node

REMINDER_SECONDS = 60.0
EVENT_CHECK_SECONDS = 0.025
"""A `threading.Event` takes no callback, so whoever waits on one looks up this often."""


class _Watch(NamedTuple):
    name: str
    awaited: Awaited
    future: Future[Any]


def name_awaited(awaited: list[Awaited], graph: Graph) -> list[str]:
    """Futures and events have no names, so they go by their place in the list."""
    return told_apart(
        graph.name_of(each)
        if isinstance(each, Component)
        else str(each)
        if isinstance(each, Signal)
        else f"{type(each).__name__} {place}"
        for place, each in enumerate(awaited, 1)
    )


def told_apart(names: Iterable[str]) -> list[str]:
    """Values are kept by name, so one that repeats gets its place in the list."""
    names = list(names)
    return [f"{name} {place + 1}" if name in names[:place] else name for place, name in enumerate(names)]


def wait_for_all(node: Node) -> None:
    awaited = node.step.awaited
    if not awaited:
        return
    names = name_awaited(awaited, node.run.graph)
    missing = [_Watch(name, each, _future_of(each, node)) for name, each in zip(names, awaited, strict=True)]
    for watch in missing:
        watch.future.add_done_callback(node.monitor.wake)
    timeout = node.run.environment.seconds_to_wait(node.step.component.wait_timeout)
    started = monotonic()
    deadline = math.inf if timeout is None else started + timeout
    reminder = started + REMINDER_SECONDS
    node.counts.state = "waiting"
    node.monitor.starve(missing)
    while missing:
        node.counts.waiting_for = [watch.name for watch in missing]
        node.monitor.wait(lambda: any(w.future.done() for w in missing), min(deadline, reminder) - monotonic())
        for watch in [watch for watch in missing if watch.future.done()]:
            _accept(watch, node)
            missing.remove(watch)
        lacking, now = ", ".join(watch.name for watch in missing), monotonic()
        if missing and now >= deadline:
            raise WaitTimeout(f"it timed out waiting for {lacking}. Check that it fires, or raise the timeout.")
        if missing and now >= reminder:
            node.context.log.info("%s has waited %.0f s and still lacks %s", node.step.name, now - started, lacking)
            reminder += REMINDER_SECONDS
    node.monitor.starve(None)
    node.counts.waiting_for = []
    node.counts.state = "running"


def _future_of(awaited: Awaited, node: Node) -> Future[Any]:
    if isinstance(awaited, Component):
        own = node.run.nodes.get(awaited)
        return own.completion if own else awaited.completions.unused_by(node.step.origin)
    if isinstance(awaited, Signal):
        return node.context.spawn(functools.partial(awaited.wait, node.context))
    if isinstance(awaited, threading.Event):
        return node.context.spawn(functools.partial(_wait_for_event, awaited, node))
    return awaited


def _wait_for_event(event: threading.Event, node: Node) -> bool:
    while not event.wait(EVENT_CHECK_SECONDS):
        node.context.check()
    return True


def _accept(watch: _Watch, node: Node) -> None:
    """Take the value of what has fired, or fail with the cause of what no longer can."""
    if isinstance(watch.awaited, Component):
        watch.awaited.completions.mark_used(node.step.origin, watch.future)
    if watch.future.cancelled():
        raise DataflowError(f"it waits for {watch.name}, which was cancelled.")
    error = watch.future.exception()
    if isinstance(error, Halt) or (error is not None and isinstance(watch.awaited, Signal)):
        raise error
    if error is not None:
        raise DataflowError(f"it waits for {watch.name}, which failed.", f"{type(error).__name__}: {error}") from error
    if not isinstance(watch.awaited, Component):
        node.counts.signals[watch.name] = watch.future.result()
