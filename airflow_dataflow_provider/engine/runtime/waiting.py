"""Holds a component back until all that it names have fired."""

from __future__ import annotations

import functools
import math
import threading
from concurrent.futures import Future
from time import monotonic
from typing import Any, NamedTuple

from airflow_dataflow_provider.engine.model.component import Component
from airflow_dataflow_provider.engine.model.contracts import Awaited, Signal
from airflow_dataflow_provider.engine.model.errors import DataflowError, Halt, WaitTimeout
from airflow_dataflow_provider.engine.model.graph import name_awaited
from airflow_dataflow_provider.engine.runtime.context import RunContext
from airflow_dataflow_provider.engine.runtime.state import NodeState

REMINDER_SECONDS = 60.0
EVENT_CHECK_SECONDS = 0.025
"""A `threading.Event` takes no callback, so a wait on one checks for a failure this often."""


class _Watch(NamedTuple):
    name: str
    awaited: Awaited
    future: Future[Any]


def wait_for_all(node: NodeState, context: RunContext) -> None:
    awaited = node.step.awaited
    if not awaited:
        return
    names = name_awaited(awaited, node.run.graph)
    missing = [_Watch(name, each, _future_of(each, node, context)) for name, each in zip(names, awaited, strict=True)]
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
            context.log.info("%s has waited %.0f s and still lacks %s", node.step.name, now - started, lacking)
            reminder += REMINDER_SECONDS
    node.monitor.starve(None)
    node.counts.waiting_for = []
    node.counts.state = "running"


def _future_of(awaited: Awaited, node: NodeState, context: RunContext) -> Future[Any]:
    if isinstance(awaited, Component):
        return node.run.completions.get(awaited) or awaited.completions.unused_by(node.step.origin)
    if isinstance(awaited, Signal):
        return context.spawn(functools.partial(awaited.wait, context))
    if isinstance(awaited, threading.Event):
        return context.spawn(functools.partial(_wait_for_event, awaited, context))
    return awaited


def _wait_for_event(event: threading.Event, context: RunContext) -> bool:
    while not event.wait(EVENT_CHECK_SECONDS):
        context.check()
    return True


def _accept(watch: _Watch, node: NodeState) -> None:
    """Record the value that it fired with, or raise the reason why it failed."""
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
