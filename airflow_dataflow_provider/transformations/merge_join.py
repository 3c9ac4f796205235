from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Literal, Unpack

import polars as pl

from airflow_dataflow_provider.engine import Inputs, InvalidFlow, Options, RunContext, Spool
from airflow_dataflow_provider.keys import (
    LEFT,
    RIGHT,
    Cursor,
    Flags,
    JoinLayout,
    NamePairs,
    SortOrder,
    TwoInputs,
    columns_of,
    name_pairs,
)

_MAX_GROWTH = 4
"""How many batches' worth of rows one step may give. Repeated keys multiply rows."""


class MergeJoin(TwoInputs):
    """Joins two inputs that are sorted by the key, while they still run, in memory that does not grow with them.

    The output is sorted by the key too. It has the left columns, then the right ones but for the key. Null keys
    match nothing. An input that is out of order fails the run; Join needs no order.

    Args:
        on: The key: a name, a list, or `{left name: right name}`.
        how: "inner", or "left", "right" or "full" to keep those inputs' rows that have no match.
        descending: The inputs' direction, for all keys or for each.
        nulls_last: Where their null keys stand, for all keys or for each.
        suffix: Added to a right column whose name the left has too. Without it, that is an error.

    Ports:
        left: The first input.
        right: The second input.

    Example:
        >>> join = MergeJoin(on="id", how="left")
        >>> _ = MemorySource([{"id": 1, "item": "nail"}, {"id": 2, "item": "bolt"}]) >> join.left
        >>> _ = MemorySource([{"id": 2, "stock": 40}, {"id": 3, "stock": 7}]) >> join.right
        >>> out = join >> MemoryDestination()
        >>> _ = Dataflow(out).run()
        >>> show(out)
        | id | item | stock |
        |----|------|-------|
        | 1  | nail | null  |
        | 2  | bolt | 40    |
    """

    def __init__(
        self,
        on: NamePairs,
        how: Literal["inner", "left", "right", "full"] = "inner",
        *,
        descending: Flags = False,
        nulls_last: Flags = False,
        suffix: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        if how not in ("inner", "left", "right", "full"):
            raise InvalidFlow(f'{self}: how is "inner", "left", "right" or "full", not {how!r}. Join has more.')
        self.on = name_pairs(on, "on")
        self.how = how
        self.order = SortOrder(list(self.on), descending, nulls_last)
        self.suffix = suffix

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[pl.DataFrame]:
        first_left, first_right = next(inputs[LEFT]), next(inputs[RIGHT])
        layout = JoinLayout(first_left.schema, first_right.schema, self.on, self.how, self.suffix)
        lefts = map(layout.left, itertools.chain([first_left], inputs[LEFT]))
        rights = map(layout.right, itertools.chain([first_right], inputs[RIGHT]))
        left = Cursor(self.order.checked(lefts, "its left input"), self.order)
        right = Cursor(self.order.checked(rights, "its right input"), self.order)
        yield layout.join(left.rows.clear(), right.rows.clear())
        for left_rows, right_rows in self._pairs(left, right, context):
            if not self._gives_rows(left_rows, right_rows):
                continue
            joined = layout.join(
                self.order.marked(left_rows), self.order.marked(right_rows), maintain_order="left_right"
            )
            # Right rows without a match come out last, and belong among the others.
            mixed = self.how in ("right", "full") and left_rows.height and right_rows.height
            yield self.order.sort(joined) if mixed else joined

    def _gives_rows(self, left: pl.DataFrame, right: pl.DataFrame) -> bool:
        """Whether it is worth a join, which costs as much for each column whether there are rows or not."""
        if left.height and right.height:
            return True
        return self.how in ("left", "full") if left.height else bool(right.height) and self.how in ("right", "full")

    def _pairs(self, left: Cursor, right: Cursor, context: RunContext) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Cut both inputs into pieces that can be joined by themselves."""
        no_left, no_right = left.rows.clear(), right.rows.clear()
        most = _MAX_GROWTH * context.batch_rows
        spool = context.spool(context.batch_bytes)
        while left.fill() and right.fill():
            key, left_count, right_count = self._next_cut(left, right, most)
            yield left.take(left_count), right.take(right_count)
            # The key at the cut may go on through any number of batches, on both sides.
            if not any(column.has_nulls() for column in key) and left.is_at(key) and right.is_at(key):
                yield from _every_pair(left.take_group(key), right.take_group(key), spool, most)
            else:
                yield from ((rows, no_right) for rows in left.take_group(key))
                yield from ((no_left, rows) for rows in right.take_group(key))
        yield from ((rows, no_right) for rows in left.take_rest())
        yield from ((no_left, rows) for rows in right.take_rest())

    def _next_cut(self, left: Cursor, right: Cursor, most: int) -> tuple[pl.DataFrame, int, int]:
        """A key before which both batches are complete and join to at most `most` rows, and their rows before it."""
        order = self.order
        key = right.last_key if order.precedes(right.last_key, left.last_key) else left.last_key
        while True:
            left_count, right_count = order.span(left.rows, key)[0], order.span(right.rows, key)[0]
            if left_count * right_count <= most or left_count * self._longest_run(right.rows, right_count) <= most:
                return key, left_count, right_count
            key = order.key_at(left.rows, left_count // 2)

    def _longest_run(self, rows: pl.DataFrame, count: int) -> int:
        keys = columns_of(rows.head(count), self.order.by)
        runs = (keys.to_struct() if keys.width > 1 else keys.to_series()).rle().struct.field("len")
        return int(runs.max())  # type: ignore[arg-type]


def _every_pair(
    lefts: Iterator[pl.DataFrame], rights: Iterator[pl.DataFrame], spool: Spool, most: int
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Pair all the rows of one key, in the left's order. Only the right's are held: past `most`, in the spool."""
    held, pages = next(rights), []
    for rows in rights:
        if held.height + rows.height > most:
            pages.append(spool.append(held))
            held = held.clear()
        held = held.vstack(rows)
    for rows in lefts:
        for part in rows.iter_slices(1 if pages else max(1, most // held.height)):
            yield from ((part, spool.read(page)) for page in pages)
            yield part, held
    spool.close()
