"""Runs a function on each row of a stream."""

from __future__ import annotations

import abc
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Unpack

import polars as pl

from airflow_dataflow_provider.engine import (
    INPUT,
    Blocking,
    DataflowError,
    Inputs,
    InvalidFlow,
    Options,
    Output,
    RunContext,
    Stream,
    require_columns,
)
from airflow_dataflow_provider.keys import Names, columns_of, name_list
from airflow_dataflow_provider.python_rows.builder import FrameBuilder, Schema, declared_types
from airflow_dataflow_provider.python_rows.calls import describe_failure, lacks_return, reject, tolerated, user_function
from airflow_dataflow_provider.python_rows.dicts import Row, chunks, detached, dicts_of
from airflow_dataflow_provider.python_rows.holding import once_typed
from airflow_dataflow_provider.python_rows.results import Results
from airflow_dataflow_provider.python_rows.unrolled import unrolled_loop

_HELD_DICTS = 2_000
_HELD_FROM_ONE_ROW = 100_000


class RowFunction(Stream):
    """A component that calls `fn` with each row as a dict."""

    rejects = True

    def __init__(
        self,
        fn: Callable[[Row], Any],
        *,
        columns: Names | None = None,
        schema: Schema | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self.fn = user_function(fn, self, may_yield=self.blocking is not Blocking.NON)
        if lacks_return(fn):
            raise InvalidFlow(f"{self}: {fn.__name__} returns nothing, which would drop every row. Return the row.")
        self.columns = None if columns is None else name_list(columns, f"{self}: columns")
        self.schema = declared_types(schema, self)

    @abc.abstractmethod
    def call(self, loop: RowLoop, batch: pl.DataFrame) -> Iterator[Output]:
        """Hand the batch to the loop that suits `fn`."""

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[Output]:
        first = next(inputs[INPUT])
        loop = RowLoop(self, first.schema, context)
        batches = itertools.chain([first], inputs[INPUT])
        del first
        with context.interruptible(loop.halt):
            yield from once_typed(batches, lambda batch: self.call(loop, batch), loop.builder, context)


class RowLoop:
    """One run of a `RowFunction`."""

    def __init__(self, component: RowFunction, schema: pl.Schema, context: RunContext) -> None:
        require_columns(schema, component.columns or ())
        self._fn = component.fn
        self._columns = component.columns
        self._context = context
        self.builder = FrameBuilder(component.schema, schema, unknown=pl.String())
        self._tolerated = tolerated(component, context)
        self._halted: list[bool] = []  # Testing a list for each row is quicker than calling `context.check`.
        context.guess(pl.DataFrame(schema={**schema, **component.schema}))

    def halt(self) -> None:
        self._halted.append(True)

    def one_for_one(self, batch: pl.DataFrame) -> Iterator[Output]:
        """For a function that returns a dict, or None."""
        results = Results(batch, self._columns)
        for start, given in self._chunks(batch):
            self._call_on_each(start, given, results)
            if results.is_full or self._tolerated < 0:
                yield from self._send(batch, results)
        yield from self._send(batch, results)

    def one_for_many(self, batch: pl.DataFrame) -> Iterator[Output]:
        """For a function that returns or yields any number of dicts. A row gives all of its rows, or none."""
        fn, check, own, results = self._fn, self._context.check, self._own, Results(batch, self._columns)
        for start, given in self._chunks(batch):
            rows: list[Row] = []
            places: list[int] = []
            for place, row in enumerate(dicts_of(given)):
                check()
                before, partly_sent = len(rows), None
                try:
                    for result in _several(fn(row)):
                        check()
                        rows.append(own(result, row))
                        places.append(place)
                        if len(rows) - before == _HELD_FROM_ONE_ROW:
                            results.add(rows, places, start, given)
                            rows, places, before, partly_sent = [], [], 0, start + place
                            yield from self._send(batch, results, partly_sent)
                except Exception as error:
                    if partly_sent is not None:
                        raise
                    del rows[before:], places[before:]
                    if self._is_last_straw(error, results, start + place):
                        break
                if len(rows) >= _HELD_DICTS or partly_sent is not None:
                    results.add(rows, places, start, given)
                    rows, places = [], []
                    if results.is_full or partly_sent is not None:
                        yield from self._send(batch, results, partly_sent)
            results.add(rows, places, start, given)
            if results.is_full or self._tolerated < 0:
                yield from self._send(batch, results)
        yield from self._send(batch, results)

    def _call_on_each(self, start: int, given: dict[str, list[Any]], results: Results) -> None:
        rows: list[Row] = []
        places: list[int] = []

        def irregular(place: int, result: Any, row: Row) -> None:
            rows.append(self._own(result, row))
            places.append(place - start)

        def failed(place: int, error: Exception) -> bool:
            return self._is_last_straw(error, results, place)

        unchanged, changed = results.pattern()
        unchanged_places = tuple(place for place, name in enumerate(given) if name in unchanged)
        loop = unrolled_loop(len(given), unchanged_places, len(changed), self._columns is not None)
        numbered, size = zip(itertools.count(start), *given.values()), len(unchanged) + len(changed) or -1
        keys = map(sys.intern, given)  # The function's own keys are interned, and the same object is found sooner.
        loop(self._fn, self._halted, failed, irregular, numbered, size, *keys, *changed, *results.regular_lists())
        self._context.check()
        results.add(rows, places, start, given)

    def _chunks(self, batch: pl.DataFrame) -> Iterator[tuple[int, dict[str, list[Any]]]]:
        return chunks(batch if self._columns is None else columns_of(batch, self._columns))

    def _own(self, result: Any, row: Row) -> Row:
        if type(result) is not dict and not isinstance(result, Mapping):
            raise TypeError(f"the function gave a {type(result).__name__} where a row, as a dict, is needed")
        return detached({**result} if self._columns is None else {**row, **result})

    def _is_last_straw(self, error: Exception, results: Results, place: int) -> bool:
        results.failures[place] = describe_failure(error)
        self._tolerated -= 1
        return self._tolerated < 0

    def _send(self, batch: pl.DataFrame, results: Results, partly_sent: int | None = None) -> Iterator[Output]:
        frame, failures = results.take(self.builder)
        if partly_sent is not None and partly_sent in failures:
            raise DataflowError(
                f"a row that gives over {_HELD_FROM_ONE_ROW:,} rows cannot be rejected, as they leave as they come.",
                f"Reason: {failures[partly_sent].message}",
            )
        if failures:
            yield reject(batch, failures)
        if frame is not None:
            yield frame


def _several(returned: Any) -> Iterable[Any]:
    return () if returned is None else (returned,) if isinstance(returned, Mapping) else returned
