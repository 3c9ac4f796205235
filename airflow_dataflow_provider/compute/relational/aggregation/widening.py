"""Cells, one a row, laid out as a table."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.relational.aggregation.side_by_side import MOST_COLUMNS, side_by_side
from airflow_dataflow_provider.compute.relational.keys import columns_of, numbered
from airflow_dataflow_provider.compute.relational.spilling import Feed, Pages, Room, detach
from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, size_of

MAX_COLUMNS = 10_000
_LEAST_TABLE_BYTES = 2**20
_PLACE_BYTES = 8


class Widener:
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
        return 0 < len(self._headings) * len(self._values) <= MOST_COLUMNS

    def at_once(self, rows: pl.DataFrame, aggregations: Iterable[pl.Expr]) -> pl.DataFrame:
        """A narrow table straight from all the input's rows, without cells."""
        masks = [rows[self._on].eq_missing(self._headings.slice(place, 1)) for place in range(len(self._headings))]
        table = side_by_side(rows, self._index, masks, aggregations)
        table.columns = [*self._index, *self._names()]
        return table

    def load(self, group: Pages) -> pl.DataFrame:
        """The cells of one index. One more than there are columns is enough to show that a cell is repeated."""
        return Feed(group).take(float("inf"), len(self._headings) + 1)

    def widen(self, cells: pl.DataFrame, room: Room) -> Iterator[pl.DataFrame]:
        names, cells, width = self._names(), cells.rechunk(), len(self._headings)
        keys = numbered(cells, self._index)
        rows = keys.with_row_index("cell").group_by(keys.columns).agg("cell")["cell"]
        column_of = self._column_numbers(cells[self._on])
        values = columns_of(cells, self._values)
        row_bytes = width * (size_of(values) // max(cells.height, 1) + _PLACE_BYTES) + 1
        step = max(1, max(room.chunk_bytes // 2, _LEAST_TABLE_BYTES) // row_bytes)
        for start in range(0, max(len(rows), 1), step):
            members = rows.slice(start, step)
            height, places = len(members), members.to_frame().with_row_index("row").explode("cell")
            targets = column_of.gather(places["cell"]) * height + places["row"]
            # For each cell of the table, column by column: which of `cells` fills it.
            grid = pl.Series(dtype=places["cell"].dtype).clear(height * width).scatter(targets, places["cell"])
            if grid.count() < places.height:
                raise self._repeated(cells[places["cell"].filter(targets.is_duplicated()).head(1)])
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
