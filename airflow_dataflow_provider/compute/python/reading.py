"""The data of MemorySource and CustomSource, as batches."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.python.builder import Failure, FrameBuilder
from airflow_dataflow_provider.compute.python.calls import reasons, without
from airflow_dataflow_provider.compute.python.dicts import detached, transpose
from airflow_dataflow_provider.compute.python.holding import once_typed
from airflow_dataflow_provider.compute.python.kinds import ATOMS
from airflow_dataflow_provider.compute.python.tables import Table, as_table, from_columns
from airflow_dataflow_provider.engine import DataflowError, Output, Rejected, RunContext, size_of

_GROUP_ROWS = 20_000
_MIN_GROUP_BYTES = 4 * 2**20
_WEIGH_EVERY = 50
_PYTHON_VALUE_BYTES = 64


def read_data(data: Any, declared: Mapping[str, pl.DataType], context: RunContext) -> Iterator[Output]:
    """Data that is all there, so that all of it counts for the types."""
    if isinstance(data, pl.DataFrame) and not declared:
        return iter([data.clone()])
    return _Reader(declared, pl.Null(), context).read(iter([_all_recognized(_items(data))]))


def read_stream(
    produce: Callable[[], Any], declared: Mapping[str, pl.DataType], context: RunContext
) -> Iterator[Output]:
    """Data as it comes. `produce`, and the generator that it returns, run on one thread from start to end."""
    groups = context.gather(_weighed(produce, max(context.batch_bytes, _MIN_GROUP_BYTES)), _GROUP_ROWS)
    return _Reader(declared, pl.String(), context).read(groups)


def _items(data: Any) -> Iterable[Any]:
    """The rows or tables that make up `data`."""
    if isinstance(data, Mapping):
        return [from_columns(data) or data]
    if not hasattr(data, "read_next_batch") and (table := as_table(data)):
        return [table]
    if not isinstance(data, Iterable) or isinstance(data, str | bytes):
        got = "None" if data is None else f"a {type(data).__name__}"
        raise DataflowError(f"it got {got}, where it needs dicts, or a Polars, pandas or Arrow table.")
    return data


def _recognized(item: Any) -> Any:
    """A dict, a `Table` or a page of dicts, if it can be one of those."""
    if hasattr(item, "_asdict") and not isinstance(item, Table):
        item = item._asdict()
    if isinstance(item, Mapping):
        return detached({**item})
    if isinstance(item, list) and all(isinstance(each, Mapping) for each in item):
        return _Together(map(_recognized, item))
    return as_table(item) or item


class _Together(list[Any]):
    """Items that came at once, and all count for the types."""


def _all_recognized(items: Iterable[Any]) -> _Together:
    together = _Together(items)
    return together if set(map(type, together)) <= {dict} else _Together(map(_recognized, together))


def _weighed(produce: Callable[[], Any], most_bytes: int) -> Iterator[Any]:
    """Each item, safe from later changes, with `FULL` whenever `most_bytes` have gone by."""
    given = _items(produce())
    if isinstance(given, list | tuple):
        yield _all_recognized(given)
        return
    items, held, unweighed = iter(given), 0, 0
    try:
        for item in items:
            if type(item) is dict:
                for value in item.values():  # As in `detached`, whose call would add a tenth to a quick generator.
                    if type(value) not in ATOMS:
                        yield detached(item)
                        break
                else:
                    yield item.copy()
                if unweighed:
                    unweighed -= 1
                    continue
            else:
                yield (item := _recognized(item))
            held, unweighed = held + _weight(item), _WEIGH_EVERY
            if held >= most_bytes:
                held = 0
                yield RunContext.FULL
    finally:
        getattr(items, "close", lambda: None)()


def _weight(item: Any) -> int:
    if isinstance(item, dict):
        return _WEIGH_EVERY * sum(map(sys.getsizeof, item.values()))
    if isinstance(item, _Together):
        return sum(map(_weight, item[::_WEIGH_EVERY]))
    if not isinstance(item, Table):
        return 0
    typed = [values.alias(name) for name, values in item.columns.items() if isinstance(values, pl.Series)]
    return size_of(pl.DataFrame(typed)) + (len(item.columns) - len(typed)) * item.height * _PYTHON_VALUE_BYTES


class _Reader:
    def __init__(self, declared: Mapping[str, pl.DataType], unknown: pl.DataType, context: RunContext) -> None:
        self._declared = declared
        self._builder = FrameBuilder(declared, {}, unknown)
        self._context = context
        self._records = 0
        self._has_columns = False

    def read(self, groups: Iterator[list[Any]]) -> Iterator[Output]:
        yield from once_typed(groups, self._group, self._builder, self._context)
        if self._declared and not self._builder.settled and not self._has_columns:
            yield pl.DataFrame(schema=self._declared)

    def _group(self, items: list[Any]) -> Iterator[Output]:
        while _Together in (kinds := set(map(type, items))):
            items = [each for item in items for each in (item if type(item) is _Together else [item])]
        for kind, run in [(dict, items)] if kinds == {dict} else itertools.groupby(items, type):
            if kind is dict:
                rows = list(run)
                yield from self._table(Table(dict(transpose(rows)), len(rows)), rows)
            elif kind is Table:
                for table in run:
                    yield from self._table(table)
            else:
                strays = list(run)
                failure = Failure(f"it is a {kind.__name__}, where a row is a dict.")
                yield self._rejected(dict.fromkeys(range(len(strays)), failure), strays.__getitem__)
                self._records += len(strays)

    def _table(self, table: Table, rows: list[Any] | None = None) -> Iterator[Output]:
        if not table.height and not (table.columns and all(map(self._has_type, table.columns.items()))):
            self._has_columns = True
            yield pl.DataFrame(schema={**dict.fromkeys(table.columns, pl.Null()), **self._declared})
            return
        frame, failures = self._builder.build(table.columns, table.height)
        if failures:
            yield self._rejected(
                failures, lambda at: rows[at] if rows else {name: each[at] for name, each in table.columns.items()}
            )
            frame = without(frame, failures)
        self._records += table.height
        yield frame

    def _has_type(self, column: tuple[str, Any]) -> bool:
        name, values = column
        return name in self._declared or isinstance(values, pl.Series)

    def _rejected(self, failures: Mapping[int, Failure], row_at: Callable[[int], Any]) -> Rejected:
        places, messages, columns = reasons(failures)
        raw = pl.Series([repr(row_at(place)) for place in places], dtype=pl.String)
        return Rejected(messages, column=columns, record=places + self._records + 1, raw=raw)
