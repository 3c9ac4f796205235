from __future__ import annotations

from collections.abc import Iterator
from time import monotonic
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.compute.expressions import columns_read, evaluate, exact_value, row_expression
from airflow_dataflow_provider.engine import (
    INPUT,
    Blocking,
    ColumnError,
    ColumnUse,
    DataflowError,
    Duration,
    Inputs,
    InvalidFlow,
    Options,
    RunContext,
    Stream,
    to_seconds,
)

# It catches up on this much lateness, so that overheads do not add up. Any more would turn a stall into a burst.
_CATCH_UP_SECONDS = 0.05
_INSTANT_SECONDS = 0.001


class Sleep(Stream):
    """Pauses before each row, and passes the row on as its pause ends. Unconnected, it pauses once.

    The total time is the sum of the rows' pauses, however many components are linked to it.

    Args:
        delay: A `timedelta`, text such as "2s", or a number of milliseconds.
        per_row: An expression that gives each row's own delay: milliseconds, a duration, or text such as "15s".
            Where it is null, `delay` holds.

    Example:
        >>> calls = MemorySource([{"call": "a", "pause": "20ms"}, {"call": "b", "pause": None}])
        >>> out = calls >> Sleep(5, per_row=pl.col("pause")) >> MemoryDestination()
        >>> Dataflow(out).run().seconds >= 0.025
        True
        >>> show(out)
        | call | pause |
        |------|-------|
        | a    | 20ms  |
        | b    | null  |
    """

    blocking = Blocking.NON
    paced = True
    may_stand_alone = True

    def __init__(
        self, delay: Duration | None = None, *, per_row: pl.Expr | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(**options)
        if delay is None and per_row is None:
            raise InvalidFlow(f'{self} needs a delay, such as Sleep("2s"), or per_row=.')
        self.delay = 0.0 if delay is None else to_seconds(delay, bare_unit="ms")
        self.per_row = None if per_row is None else row_expression(per_row, f"{self}: per_row")

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(columns_read([] if self.per_row is None else [self.per_row]), passes_rest=True)

    def process(self, inputs: Inputs, context: RunContext) -> Iterator[pl.DataFrame]:
        if INPUT not in inputs:
            context.sleep(self.delay)
            return
        per_row = None
        start = idle_since = monotonic()
        for batch in inputs[INPUT]:
            if monotonic() - idle_since > _INSTANT_SECONDS:  # A row that came late still gets its whole pause.
                start = monotonic()
            if self.per_row is not None and per_row is None:
                per_row = exact_value(self.per_row, batch.schema)
            delays = (
                pl.Series([None]).new_from_index(0, batch.height) if per_row is None else evaluate(batch, [per_row])[0]
            )
            ends = _in_seconds(delays).fill_null(self.delay).cum_sum()
            if not batch.height:
                yield batch
            sent = 0
            while sent < batch.height:
                paused = ends[sent - 1] if sent else 0.0
                start = max(start, monotonic() - paused - _CATCH_UP_SECONDS)
                context.sleep(start + ends[sent] - monotonic())
                due = max(sent + 1, ends.search_sorted(monotonic() - start, "right"))
                yield batch.slice(sent, due - sent)
                sent = due
            start += ends[-1] if batch.height else 0.0
            idle_since = monotonic()


def _in_seconds(delays: pl.Series) -> pl.Series:
    if isinstance(delays.dtype, pl.String | pl.Categorical | pl.Enum):
        texts = delays.cast(pl.String)
        known = {text: _read(text) for text in texts.drop_nulls().unique(maintain_order=True)}
        return texts.replace_strict(known, default=None, return_dtype=pl.Float64)
    if isinstance(delays.dtype, pl.Duration):
        seconds = delays.dt.total_seconds(fractional=True)
    elif delays.dtype.is_numeric() or delays.dtype == pl.Null:
        seconds = delays.cast(pl.Float64) / 1000
    else:
        raise ColumnError(f'per_row gives {delays.dtype}. Give milliseconds, a duration or text such as "15s".')
    if (wrong := (seconds < 0) | seconds.is_finite().not_()).any():
        raise DataflowError("a row's delay is negative or not finite. Fix per_row.", f"Got {delays.filter(wrong)[0]}.")
    return seconds


def _read(text: str) -> float:
    try:
        return to_seconds(text, bare_unit="ms")
    except InvalidFlow as error:
        raise DataflowError(f"a row's delay cannot be read. {error.summary}", error.detail) from None
