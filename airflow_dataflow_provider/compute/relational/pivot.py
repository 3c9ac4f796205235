"""Lays out cells, one a row, as a table."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.expressions.tree import Node, parse
from airflow_dataflow_provider.compute.relational.aggregator import Aggregator
from airflow_dataflow_provider.compute.relational.frames import columns_of, numbered
from airflow_dataflow_provider.compute.relational.memory import MemoryBudget
from airflow_dataflow_provider.compute.relational.reader import BatchReader
from airflow_dataflow_provider.compute.relational.spill import SpilledRows
from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, detach, size_of

MAX_COLUMNS = 10_000
_MIN_TABLE_BYTES = 2**20
_INDEX_BYTES = 8
_MAX_NARROW_COLUMNS = 8
"""Up to this many, an aggregation for each column is quicker than grouping twice."""
_NULL_OF_NO_ROWS = {"Min", "Max", "Mean", "First", "Last"}
_ZERO_OF_NO_ROWS = {"Sum", "Count"}


class Pivoter:
    """Pass every input batch through `note`. Then give `widen` frames of cells, each with all the cells of its rows."""

    def __init__(
        self, on: str, index: list[str], values: list[str], expected: Sequence[Any] | None, dtype: pl.DataType
    ) -> None:
        self._on = on
        self._index = index
        self._values = values
        self._is_fixed = expected is not None
        try:
            self._headings = pl.Series(on, expected, dtype)
        except (TypeError, pl.exceptions.PolarsError) as error:
            raise InvalidFlow(f"columns= must be values of {on!r}, which is {dtype}.", str(error)) from error

    def note(self, batch: pl.DataFrame) -> pl.DataFrame:
        found = batch[self._on].unique()
        new = found.filter(~found.is_in(self._headings.implode(), nulls_equal=True))
        if len(new) and self._is_fixed:
            raise DataflowError(
                f"{self._on!r} has a value that columns= does not list. Add it there, or Filter it out first.",
                f"The value: {new[0]!r}.",
            )
        if len(new):
            self._headings = detach(pl.concat([self._headings, new]).sort(nulls_last=True).to_frame()).to_series()
        if len(self._headings) * len(self._values) > MAX_COLUMNS:
            raise DataflowError(
                f"{self._on!r} has so many values that they would make over {MAX_COLUMNS:,} columns. "
                "Pivot on a coarser column, or keep the rows long with Aggregate."
            )
        return batch

    @property
    def is_narrow(self) -> bool:
        return 0 < len(self._headings) * len(self._values) <= _MAX_NARROW_COLUMNS

    def aggregate_narrow(self, rows: pl.DataFrame, aggregations: Iterable[pl.Expr]) -> pl.DataFrame:
        """The table straight from all the input's rows, with a filtered aggregation for each of its columns."""
        masks = [f"__mask_{index}" for index in range(len(self._headings))]
        on = rows[self._on]
        rows = rows.hstack([on.eq_missing(self._headings.slice(n, 1)).alias(mask) for n, mask in enumerate(masks)])
        cells = [_filtered(parse(expr, {}), pl.col(mask)) for expr in aggregations for mask in masks]
        table = Aggregator({f"__cell_{n}": cell for n, cell in enumerate(cells)}, self._index, rows.schema).whole(rows)
        table.columns = [*self._index, *self._names()]
        return table

    def load(self, group: SpilledRows) -> pl.DataFrame:
        """The cells of one index. One more than there are columns is enough to show that a cell is repeated."""
        return BatchReader(group).take(float("inf"), len(self._headings) + 1)

    def widen(self, cells: pl.DataFrame, budget: MemoryBudget) -> Iterator[pl.DataFrame]:
        names, cells, width = self._names(), cells.rechunk(), len(self._headings)
        keys = numbered(cells, self._index)
        rows = keys.with_row_index("cell").group_by(keys.columns).agg("cell")["cell"]
        column_of = self._column_numbers(cells[self._on])
        values = columns_of(cells, self._values)
        row_bytes = width * (size_of(values) // max(cells.height, 1) + _INDEX_BYTES) + 1
        step = max(1, max(budget.chunk_bytes // 2, _MIN_TABLE_BYTES) // row_bytes)
        for start in range(0, max(len(rows), 1), step):
            members = rows.slice(start, step)
            height, indices = len(members), members.to_frame().with_row_index("row").explode("cell")
            targets = column_of.gather(indices["cell"]) * height + indices["row"]
            # For each cell of the table, column by column: which of `cells` fills it.
            grid = pl.Series(dtype=indices["cell"].dtype).clear(height * width).scatter(targets, indices["cell"])
            if grid.count() < indices.height:
                raise self._repeated(cells[indices["cell"].filter(targets.is_duplicated()).head(1)])
            filled = (column.gather(grid) for column in values)
            table = [column.slice(number * height, height) for column in filled for number in range(width)]
            index = columns_of(cells, self._index)[members.list.first()]
            yield pl.DataFrame(index.to_dict() | dict(zip(names, table, strict=True)))

    def _column_numbers(self, headings: pl.Series) -> pl.Series:
        known = self._headings.to_frame("heading").with_row_index("number")
        found = headings.to_frame("heading").join(known, "heading", "left", nulls_equal=True, maintain_order="left")
        return found["number"]

    def _names(self) -> list[str]:
        headings = self._headings
        headings = headings.dt.to_string("polars") if headings.dtype == pl.Duration else headings.cast(pl.String)
        names = headings.fill_null("null").to_list()
        if len(self._values) > 1:
            names = [f"{value}_{heading}" for value in self._values for heading in names]
        for name, count in collections.Counter([*self._index, *names]).most_common(1):
            if count > 1:
                raise DataflowError(
                    f"two of its columns would have one name. Rename the index, or change the values of {self._on!r}.",
                    f"The name: {name!r}.",
                )
        return names

    def _repeated(self, cell: pl.DataFrame) -> DataflowError:
        return DataflowError(
            f"several rows have the same {', '.join(self._index)} and {self._on}, and a cell holds one value. "
            f"Say how to combine them, as in values=pl.col({self._values[0]!r}).sum().",
            f"One such cell: {columns_of(cell, [*self._index, self._on]).row(0, named=True)}.",
        )


def can_be_filtered(aggregation: pl.Expr, schema: pl.Schema) -> bool:
    """Whether it is a count of rows, or a common aggregation of a value that each row has."""
    try:
        node = parse(aggregation, schema)
    except pl.exceptions.PolarsError:  # It has a Python function that cannot be pickled.
        return False
    if not node.is_aggregation or node.op not in _NULL_OF_NO_ROWS | _ZERO_OF_NO_ROWS:
        return node.op == "Len"
    meta = node.inputs[0].expr.meta
    is_of_columns = "Column" in node.ops and "Selector" not in node.ops
    return is_of_columns and meta.is_row_separable(schema=schema) and meta.is_length_preserving(schema=schema)


def _filtered(aggregation: Node, mask: pl.Expr) -> pl.Expr:
    """The aggregation of the rows in the mask: null where there are none."""
    if aggregation.op == "Len":
        return pl.when(mask.any()).then(mask.sum())
    expr = aggregation.with_inputs(aggregation.like(aggregation.inputs[0].expr.filter(mask))).expr
    return expr if aggregation.op in _NULL_OF_NO_ROWS else pl.when(mask.any()).then(expr)
