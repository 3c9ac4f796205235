from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Unpack

import polars as pl

from airflow_dataflow_provider.compute.relational import NamePairs, columns_of, key_types, name_pairs, renamed, widen
from airflow_dataflow_provider.engine import (
    ALL_COLUMNS,
    INPUT,
    Blocking,
    ColumnError,
    ColumnUse,
    DataflowError,
    Inputs,
    InvalidFlow,
    Options,
    Output,
    Port,
    Routed,
    RunContext,
    Stream,
    require_columns,
    size_of,
)

_REFERENCE = "reference"
_NO_MATCH = "no_match"
_NO_DEFAULT: Any = object()
_INDEX_BYTES_PER_ROW = 40


class Lookup(Stream):
    """Adds columns from the reference row that has the same key.

    It reads and indexes the whole reference first, in memory. For one that does not fit `memory_limit`, use Join.
    A null key matches nothing.

    Args:
        on: The key: a name, a list, or `{input name: reference name}`.
        columns: The reference's columns to add, as a list or `{old: new}`. By default, all but its key.
        default: What a row without a match gets, instead of leaving by `no_match`: one value (`None` too) for every
            added column, or `{new name: value}`, where those left out are null.
        duplicates: Which of the reference rows that share a key to use, "first" or "last". By default it is an error.

    Ports:
        reference: The input to look rows up in.
        no_match: The rows without a match, unchanged. If it is not linked, such a row fails the run.

    Example:
        >>> orders = MemorySource([{"order": 1, "customer": "A"}, {"order": 2, "customer": "Z"}])
        >>> lookup = Lookup(on="customer", columns=["region"], default="unknown")
        >>> _ = MemorySource([{"customer": "A", "region": "north"}]) >> lookup.reference
        >>> out = orders >> lookup >> MemoryDestination()
        >>> _ = Dataflow(out).run()
        >>> show(out)
        | order | customer | region  |
        |-------|----------|---------|
        | 1     | A        | north   |
        | 2     | Z        | unknown |
    """

    blocking = Blocking.NON
    inputs = (INPUT, _REFERENCE)
    optional_outputs = (_NO_MATCH,)

    def __init__(
        self,
        on: NamePairs,
        columns: NamePairs | None = None,
        *,
        default: Any = _NO_DEFAULT,
        duplicates: Literal["error", "first", "last"] = "error",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        if duplicates not in ("error", "first", "last"):
            raise InvalidFlow(f'{self}: duplicates is "error", "first" or "last", not {duplicates!r}.')
        self.on = name_pairs(on, "on")
        self.columns = None if columns is None else name_pairs(columns, "columns") if columns else {}
        self.default = default
        self.duplicates = duplicates

    @property
    def reference(self) -> Port:
        return self.input_port(_REFERENCE)

    @property
    def no_match(self) -> Port:
        return self.output_port(_NO_MATCH)

    def column_use(self, input: str, output: str) -> ColumnUse:
        if input == INPUT:
            return ColumnUse(self.on, passes_rest=True)
        keys = list(self.on.values())
        if output == _NO_MATCH:
            return ColumnUse(keys)
        if self.default is _NO_DEFAULT or self.default is None:
            return ColumnUse(keys, passes=dict.fromkeys(keys) | (self.columns or {}), passes_rest=self.columns is None)
        if self.columns is None:
            return ColumnUse(reads=ALL_COLUMNS, writes=ALL_COLUMNS)
        return ColumnUse([*keys, *self.columns], writes=list(self.columns.values()))

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[Output]:
        # Late, as NumPy would slow every DAG parse.
        from airflow_dataflow_provider.compute.relational.index import KeyIndex, filter_rows, take_rows

        reference = self._read_reference(inputs[_REFERENCE], context)
        added = self._added_names(reference.columns)
        first = next(inputs[INPUT])
        types = key_types(first, reference, self.on, ("main", _REFERENCE))
        if clashes := set(first.columns).intersection(added.values()):
            raise ColumnError(
                f"its input already has a column {min(clashes)!r}. "
                "Choose the reference's columns with columns=[...], or rename them with columns={old: new}."
            )
        keys = _keys(reference, list(self.on.values()), types)
        index = KeyIndex(keys)
        if self.duplicates == "error" and len(index.repeated):
            raise DataflowError(
                'its reference repeats a key. Remove the repeats, or set duplicates="first" or "last".',
                f"The key: {keys.row(int(index.repeated[0]), named=True)}",
            )
        values, default_row = self._with_defaults(renamed(reference, added)).rechunk(), reference.height
        del reference, keys
        yield Routed(_NO_MATCH, first.clear())
        for batch in itertools.chain([first], inputs[INPUT]):
            rows = index.find(_keys(batch, list(self.on), types))
            if self.default is _NO_DEFAULT and (missed := rows < 0).any():
                yield Routed(_NO_MATCH, filter_rows(batch, missed))
                batch, rows = filter_rows(batch, ~missed), rows[~missed]
            elif values.height > default_row:
                rows[rows < 0] = default_row
            yield pl.concat([batch, take_rows(values, rows)], how="horizontal") if added else batch

    def _added_names(self, reference: list[str]) -> dict[str, str]:
        if self.columns is None:
            added = {name: name for name in reference if name not in self.on.values()}
        else:
            added = self.columns
        if isinstance(self.default, Mapping):
            require_columns(pl.Schema(dict.fromkeys(added.values(), pl.Null)), self.default, "what it adds (default=)")
        return added

    def _read_reference(self, batches: Iterator[pl.DataFrame], context: RunContext) -> pl.DataFrame:
        keys, kept = list(self.on.values()), []
        for batch in batches:
            names = list(dict.fromkeys([*keys, *(batch.columns if self.columns is None else self.columns)]))
            require_columns(dict.fromkeys(batch.columns), names, "its reference input")
            batch = columns_of(batch, names)
            if not context.reserve(size_of(batch) + batch.height * _INDEX_BYTES_PER_ROW):
                raise DataflowError(
                    "its reference does not fit memory_limit. Use Join, which spills to disk; "
                    "or take fewer columns=, or raise memory_limit=."
                )
            kept.append(batch)
        reference = pl.concat(kept, rechunk=False)
        return reference.reverse() if self.duplicates == "last" else reference

    def _with_defaults(self, values: pl.DataFrame) -> pl.DataFrame:
        """Append a row of defaults, for the rows without a match. None is needed if all the defaults are null."""
        if self.default is _NO_DEFAULT or self.default is None or not values.width:
            return values
        defaults = self.default if isinstance(self.default, Mapping) else dict.fromkeys(values.columns, self.default)
        fills = [_fill(defaults[name], name, values[name].dtype) for name in defaults if defaults[name] is not None]
        # A column of nothing but nulls takes the type of its default.
        values = values.with_columns([values[fill.name].cast(fill.dtype) for fill in fills])
        nulls = values.clear()[pl.Series([None], dtype=pl.UInt32)]
        return values.vstack(nulls.with_columns(fills))


def _fill(value: Any, name: str, dtype: pl.DataType) -> pl.Series:
    fill = pl.Series(name, [value])
    fill = fill if dtype == pl.Null else fill.cast(dtype, strict=False)
    if fill[0] != value and not (fill.dtype.is_numeric() and str(fill.cast(pl.Float64)[0]) == str(value)):
        raise DataflowError(
            f"the default {value!r} does not fit the column {name!r}, which is {dtype}. "
            "Give each column its own, with default={name: value}."
        )
    return fill


def _keys(batch: pl.DataFrame, names: list[str], types: list[pl.DataType]) -> pl.DataFrame:
    return pl.DataFrame([widen(batch[name], dtype) for name, dtype in zip(names, types, strict=True)])
