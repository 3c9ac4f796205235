"""Lays out cells, one a row, as a table."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.expressions import tree
from airflow_dataflow_provider.compute.relational.aggregator import Aggregator, has_selector
from airflow_dataflow_provider.compute.relational.frames import columns_of, numbered
from airflow_dataflow_provider.compute.relational.memory import MemoryBudget, detach
from airflow_dataflow_provider.compute.relational.reader import BatchReader
from airflow_dataflow_provider.compute.relational.spill import SpilledRows
from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, size_of

MAX_COLUMNS = 10_000
_MIN_TABLE_BYTES = 2**20
_PLACE_BYTES = 8
_MAX_NARROW_COLUMNS = 8
"""Each of them takes a pass over all the rows."""
_NULL_OF_NO_ROWS = {"Min", "Max", "Mean", "First", "Last"}
_ZERO_OF_NO_ROWS = {"Sum", "Count"}


class Pivoter:
    """Pass every input batch through `note`, and then frames of cells that split no index through `widen`."""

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

    def at_once(self, rows: pl.DataFrame, aggregations: Iterable[pl.Expr]) -> pl.DataFrame:
        """A narrow table straight from all the input's rows, without cells."""
        masks = [
            rows[self._on].eq_missing(self._headings.slice(position, 1)) for position in range(len(self._headings))
        ]
        table = side_by_side(rows, self._index, masks, aggregations)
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
        row_bytes = width * (size_of(values) // max(cells.height, 1) + _PLACE_BYTES) + 1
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


def can_be_narrowed(aggregation: pl.Expr, schema: pl.Schema) -> bool:
    """Whether it is a count of rows, or a common aggregation of a value that each row has."""
    try:
        node = tree.to_node(aggregation)
    except pl.exceptions.PolarsError:  # It has a Python function that cannot be pickled.
        return False
    if node == "Len":
        return True
    if (values := _values(node)) is None:
        return False
    meta = tree.to_expr(values).meta
    is_of_columns = bool(meta.root_names()) and not has_selector(aggregation)
    return is_of_columns and meta.is_row_separable(schema=schema) and meta.is_length_preserving(schema=schema)


def side_by_side(
    rows: pl.DataFrame, index: list[str], masks: Sequence[pl.Series], aggregations: Iterable[pl.Expr]
) -> pl.DataFrame:
    """The index, and then each aggregation over the rows of each mask in turn."""
    masks = [mask.alias(f"__mask_{position}") for position, mask in enumerate(masks)]
    rows = rows.hstack(masks)
    narrowed = [_narrowed(expr, pl.col(mask.name)) for expr in aggregations for mask in masks]
    return Aggregator({f"__cell_{position}": expr for position, expr in enumerate(narrowed)}, index, rows.schema).whole(
        rows
    )


def _narrowed(aggregation: pl.Expr, mask: pl.Expr) -> pl.Expr:
    """Null where the mask has no row."""
    node = tree.to_node(aggregation)
    if node == "Len":
        return pl.when(mask.any()).then(mask.sum())
    values = _values(node)
    assert values is not None
    expr = tree.to_expr(tree.replaced(node, values, tree.to_expr(values).filter(mask)))
    return expr if _NULL_OF_NO_ROWS.issuperset(node["Agg"]) else pl.when(mask.any()).then(expr)


def _values(node: tree.Node) -> tree.Node | None:
    [(name, body)] = node.get("Agg", {"": None}).items()
    if name not in _NULL_OF_NO_ROWS | _ZERO_OF_NO_ROWS or not isinstance(body, dict):
        return None
    return body.get("input", body)
