"""Runs a row function in worker processes.

The workers only call it. Their results come back as Python values, and are made into frames here, in the same groups
as without workers, so the types and the rejected rows are the same too.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.compute.python.dicts import chunk_ends, chunks
from airflow_dataflow_provider.compute.python.holding import once_typed
from airflow_dataflow_provider.compute.python.pickling import dump_error, dump_function, load_error, portable_values
from airflow_dataflow_provider.compute.python.pool import Pool
from airflow_dataflow_provider.compute.python.results import Part, Results
from airflow_dataflow_provider.compute.python.row_function import RowFunction, RowLoop
from airflow_dataflow_provider.compute.relational.memory import rows_in
from airflow_dataflow_provider.engine import DataflowError, Output, Rejected, RunContext

_TASK_SECONDS = 0.1
"""Long enough to be worth sending, and short enough that the workers finish together."""
_MAX_GROWTH = 8
_PATTERN_ROWS = 16
"""A task's first chunk takes the slow path, until the function's pattern has shown."""


class _Request(NamedTuple):
    rows: pl.DataFrame
    """Only the columns that the function is shown."""
    offset: int
    """Where the rows begin in their batch."""
    ends: list[int]
    """Where the batch's chunks end among these rows."""


class _Reply(NamedTuple):
    part: Part
    cause: list[tuple[bytes, str]] | None
    """What the first rejected row raised."""
    may_send: bool
    """Whether a loop without workers would look here at how much it holds."""


class _Pace:
    """How many rows make a task, going by the last one."""

    def __init__(self, max_bytes: int) -> None:
        self.rows = 1
        self._max_bytes = max_bytes

    def note(self, rows: int, seconds: float, reply_bytes: int) -> None:
        fitting = rows / max(seconds / _TASK_SECONDS, reply_bytes / self._max_bytes, 1 / _MAX_GROWTH)
        self.rows = math.ceil(fitting) if fitting < rows else max(int(fitting), self.rows)


@dataclass
class _Task:
    """Some consecutive rows of the batch of `results`."""

    results: Results
    rows_before: int
    """How many rows came before that batch."""
    sent: _Request
    pace: _Pace

    @property
    def ends_batch(self) -> bool:
        return self.sent.offset + self.sent.rows.height == self.results.batch.height

    def request(self) -> _Request:
        return self.sent

    def took(self, seconds: float, reply_bytes: int) -> None:
        self.pace.note(self.sent.rows.height, seconds, reply_bytes)

    def __str__(self) -> str:
        first, count = self.rows_before + self.sent.offset + 1, self.sent.rows.height
        return f"record {first}" if count == 1 else f"records {first} to {first + count - 1}"


class ParallelLoop(RowLoop):
    """The parent's side: it cuts batches into tasks, and sends on the rows that the replies hold."""

    def __init__(self, component: RowFunction, schema: pl.Schema, context: RunContext, workers: int) -> None:
        super().__init__(component, schema, context)
        if objects := [name for name in self._columns or schema if schema[name] == pl.Object]:
            raise DataflowError(
                f"the column {objects[0]!r} holds Python objects, which cannot be sent to a worker process. "
                "Leave it out of columns=, or use workers=1."
            )
        try:
            handler = dump_function(_WorkerLoop(component, schema, context))
        except Exception as error:
            raise DataflowError(
                "its function refers to something that cannot be copied to a worker process. Make that inside a "
                "function with @functools.cache, so that each worker makes its own, or use workers=1.",
                f"{type(error).__name__}: {error}",
            ) from error
        self._context = context
        self._workers = workers
        self._pool = Pool[_Task](handler, workers, context)

    def run(self, batches: Iterator[pl.DataFrame]) -> Iterator[Output]:
        with self._pool.running(self._tasks(batches)) as started:
            yield from once_typed(started, self._numbered, self.builder, self._context)

    def _tasks(self, batches: Iterator[pl.DataFrame]) -> Iterator[_Task]:
        pace, rows_before = _Pace(self._pool.task_bytes), 0
        for batch in batches:
            results, shown = Results(batch, self._columns), self._shown(batch)
            ends, start = chunk_ends(shown), 0
            # Every worker gets some of each batch, in case its rows are much slower than those before.
            most = min(rows_in(self._pool.task_bytes, shown), math.ceil(batch.height / self._workers))
            while start < batch.height:
                left = batch.height - start
                rows = shown.slice(start, math.ceil(left / math.ceil(left / min(pace.rows, most))))  # Equal parts.
                within = ends[bisect.bisect(ends, start) : bisect.bisect(ends, start + rows.height)]
                yield _Task(results, rows_before, _Request(rows, start, [end - start for end in within]), pace)
                start += rows.height
            rows_before += batch.height

    def _numbered(self, started: tuple[_Task, Iterator[tuple[_Reply, int]]]) -> Iterator[Output]:
        """The engine would number rejected rows by the last batch received, which is further on."""
        task, replies = started
        for output in self._collect(task, replies):
            if isinstance(output, Rejected) and output.positions is not None:
                output = replace(output, positions=None, record=output.positions + (task.rows_before + 1))
            yield output

    def _collect(self, task: _Task, replies: Iterator[tuple[_Reply, int]]) -> Iterator[Output]:
        results = task.results
        for (part, cause, may_send), size in replies:
            results.free_bytes -= size
            results.extend(part.indices, part.columns)
            for index, reason in part.rejected.items():
                results.reject(index, replace(reason, cause=load_error(cause)) if cause else reason)
                cause = None
                self._tolerated -= 1
                if self._tolerated < 0:  # Without workers, the function would have seen no more rows.
                    results.forget_from(index)
                    yield from self._send(results)
                    return
            if (may_send and results.is_full) or results.free_bytes < 0:
                yield from self._send(results)
        if task.ends_batch:
            yield from self._send(results)


class _WorkerLoop(RowLoop):
    """A worker's side: it calls the function, and replies after each chunk."""

    def __init__(self, component: RowFunction, schema: pl.Schema, context: RunContext) -> None:
        super().__init__(component, schema, context)
        self._names = schema.names()
        self._offset = 0

    def __call__(self, request: _Request) -> Iterator[Any]:
        rows, self._offset, batch_ends = request
        results = Results(rows, self._columns, self._names)
        ends = sorted({min(_PATTERN_ROWS, rows.height), *batch_ends, rows.height})
        for end, (start, given) in zip(ends, chunks(rows, ends), strict=True):
            yield from self._call_on_chunk(start, given, results)
            yield self._reply(results, may_send=end in batch_ends)

    def _send(self, results: Results, partly_sent: int | None = None) -> Iterator[Any]:
        yield self._reply(results, may_send=False)
        if self._tolerated < 0:
            raise DataflowError("it rejected too many rows.")  # Never read: the reply before it fails the run.

    def _reply(self, results: Results, *, may_send: bool) -> _Reply:
        indices, columns, rejected = results.drain(self._offset)
        cause = next((dump_error(reason.cause) for reason in rejected.values() if reason.cause is not None), None)
        columns = {name: values and portable_values(values) for name, values in columns.items()}
        rejected = {index: replace(reason, cause=None) for index, reason in rejected.items()}
        return _Reply(Part(indices, columns, rejected), cause, may_send)
