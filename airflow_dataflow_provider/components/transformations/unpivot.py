from __future__ import annotations

from collections.abc import Iterator
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.compute.relational import Names, columns_of, common_type, name_list
from airflow_dataflow_provider.compute.types import convert
from airflow_dataflow_provider.engine import (
    ALL_COLUMNS,
    Blocking,
    ColumnError,
    ColumnUse,
    DataflowError,
    InvalidFlow,
    Map,
    Options,
    RunContext,
    Transform,
    require_columns,
    slices,
)

_MIN_STEP_ROWS = 1_000
_MIN_STEP_BYTES = 16 * 2**20


class Unpivot(Map):
    """Turns columns into rows: each row gives one for each column of `on`, in that order, nulls too.

    Args:
        on: The columns to turn into rows; by default, all but `index`. One type must hold them all without loss.
        index: The columns to repeat on each of those rows; by default, all but `on`.
        variable_name: The new column for the names.
        value_name: The new column for the values.

    Example:
        >>> sales = MemorySource([{"shop": "A", "jan": 1, "feb": 2}, {"shop": "B", "jan": 3, "feb": None}])
        >>> kept = sales >> Unpivot(on=["jan", "feb"], variable_name="month") >> MemoryDestination()
        >>> _ = Dataflow(sales).run()
        >>> show(kept)
        | shop | month | value |
        |------|-------|-------|
        | A    | jan   | 1     |
        | A    | feb   | 2     |
        | B    | jan   | 3     |
        | B    | feb   | null  |
    """

    blocking = Blocking.SEMI

    def __init__(
        self,
        on: Names | None = None,
        index: Names | None = None,
        *,
        variable_name: str = "variable",
        value_name: str = "value",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        if on is None and index is None:
            raise InvalidFlow(f"{self} needs on= (the columns to turn into rows), index= (those to keep), or both.")
        self.on = None if on is None else name_list(on, f"{self}: on")
        self.index = None if index is None else [] if index in ([], ()) else name_list(index, f"{self}: index")
        self.variable_name, self.value_name = name_list([variable_name, value_name], f"{self}: value_name")

    def column_use(self, input: str, output: str) -> ColumnUse:
        writes, index = [self.variable_name, self.value_name], {name: name for name in self.index or ()}
        passes = dict.fromkeys(self.on or ()) | index
        return ColumnUse(self.on or ALL_COLUMNS, writes, passes, passes_rest=self.index is None)

    def bind(self, schema: pl.Schema, context: RunContext) -> Transform:
        named = {*(self.on or ()), *(self.index or ())}
        require_columns(schema, [*(self.on or ()), *(self.index or ())])
        rest = [name for name in schema if name not in named]
        on, index = self.on or rest, rest if self.index is None else self.index
        for argument, name in (("variable_name", self.variable_name), ("value_name", self.value_name)):
            if name in index:
                raise ColumnError(f"its input already has a column {name!r}. Choose another with {argument}=.")
        dtype, names = _value_type(schema, on), pl.Series(on)
        step = max(context.batch_rows // len(on), _MIN_STEP_ROWS)
        # Each row's lists are copied for every column of `on`.
        repeats = len(on) if any(schema[name].is_nested() for name in index) else 1
        step_bytes = max(context.batch_bytes, _MIN_STEP_BYTES) // repeats

        def unpivot(batch: pl.DataFrame) -> Iterator[pl.DataFrame]:
            for part in slices(batch, step_bytes, step):
                position = pl.int_range(part.height * len(on), dtype=pl.UInt32, eager=True)
                row, column = position // len(on), position % len(on)
                values = pl.concat([_widened(part.get_column(name), dtype) for name in on], rechunk=True)
                turned = [
                    names.gather(column).alias(self.variable_name),
                    values.gather(column * part.height + row).alias(self.value_name),
                ]
                yield columns_of(part, index)[row].hstack(turned) if index else pl.DataFrame(turned)

        return unpivot


def _value_type(schema: pl.Schema, on: list[str]) -> pl.DataType:
    if not on:
        raise ColumnError("index= names every column, which leaves none to turn into rows.")
    dtype = schema[on[0]]
    for name in on:
        wider = common_type(dtype, schema[name])
        if wider is None and all(each.is_integer() or each.is_float() for each in (dtype, schema[name])):
            wider = pl.Float64()  # It holds most integers, and each one is checked.
        if wider is None:
            raise ColumnError(
                f"column {name!r} is {schema[name]} and those before it are {dtype}, so they cannot share a column. "
                "Convert them first with DataConversion, or leave one out of on=."
            )
        dtype = wider
    return dtype


def _widened(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    widened, misfits = convert(values.alias(""), dtype)
    if misfits is not None:
        raise DataflowError(
            f"a value of {values.name!r} does not fit {dtype}, the type that the columns share. Convert them first."
        )
    return widened
