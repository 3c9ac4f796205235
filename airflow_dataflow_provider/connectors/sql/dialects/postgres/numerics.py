"""Types the `numeric` columns that have no precision, such as a `sum()`, or too high a one, by all their values."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from airflow_dataflow_provider.compute.types.digits import MAX_DECIMAL_DIGITS
from airflow_dataflow_provider.connectors.sql.dialects.postgres import text as postgres_text
from airflow_dataflow_provider.connectors.sql.dialects.server import Server
from airflow_dataflow_provider.connectors.sql.reading import CHUNK_BYTES, Query
from airflow_dataflow_provider.connectors.sql.table import Column
from airflow_dataflow_provider.engine import RunContext


def type_numerics(
    database: Server, query: Query, columns: list[Column], blocks: Iterator[bytes], context: RunContext
) -> tuple[Iterator[bytes], list[Column]]:
    """The same blocks, and the columns with their types. A large result, or a share of one, takes a second pass."""
    places = [
        place
        for place, column in enumerate(columns)
        if column.declared.startswith("numeric") and column.dtype is None and column.name not in query.wanted
    ]
    if not places:
        return blocks, columns
    head: list[bytes] = []
    while sum(map(len, head)) < CHUNK_BYTES and (block := next(blocks, None)):
        head.append(block)
    if sum(map(len, head)) < CHUNK_BYTES and query.sql == query.whole:
        parts = [postgres_text.fields(block, [pl.String()] * len(columns)) for block in head]
        samples = [pl.concat(part[place] for part in parts) for place in places]
    else:
        samples = _widest(database, query, len(columns), places, context)
    typed = list(columns)
    for place, sample in zip(places, samples, strict=True):
        typed[place] = column = replace(columns[place], dtype=_decimal_for(sample.drop_nulls()))
        if column.dtype is None:
            advice = "To compute with it, round it in the query."
            context.log.warning("%s reads %r as text, as no Decimal holds it. %s", context.name, column.name, advice)
    return itertools.chain(head, blocks), typed


def _widest(database: Server, query: Query, width: int, places: list[int], context: RunContext) -> list[pl.Series]:
    """For each column, a number with its most digits before the point and after. NaN is greater than any other."""
    names = ", ".join(f"c{place}" for place in range(width))
    widest = ", ".join(f"round(max(abs(c{at})), coalesce(max(scale(c{at})), 0))::text" for at in places)
    with database.apart(context) as other, context.interruptible(other.cancel):
        other.begin_reading()
        (row,) = other.run(f"SELECT {widest} FROM ({query.whole}\n) whole({names})", **query.parameters)
    return [pl.Series([text], dtype=pl.String) for text in row]


def _decimal_for(numbers: pl.Series) -> pl.DataType | None:
    if numbers.str.contains("N|I").any():  # NaN, or infinity.
        return None
    parts = numbers.str.strip_chars_start("-0").str.split_exact(".", 1).struct.unnest()
    whole, scale = (length or 0 for length in parts.select(pl.all().str.len_bytes().max()).row(0))
    return pl.Decimal(MAX_DECIMAL_DIGITS, scale) if whole + scale <= MAX_DECIMAL_DIGITS else None
