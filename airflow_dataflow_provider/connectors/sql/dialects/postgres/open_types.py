"""Types the columns whose declaration leaves too much open, by all their values.

A `numeric` with no precision, such as a `sum()`, can have any scale. An array can have any number of dimensions.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from airflow_dataflow_provider.compute.types.digits import MAX_DECIMAL_DIGITS
from airflow_dataflow_provider.connectors.sql.creating import columns_with_open_scale
from airflow_dataflow_provider.connectors.sql.dialects.postgres import text as postgres_text
from airflow_dataflow_provider.connectors.sql.dialects.server import Server
from airflow_dataflow_provider.connectors.sql.reading import CHUNK_BYTES, Query
from airflow_dataflow_provider.connectors.sql.table import Column
from airflow_dataflow_provider.engine import RunContext

# A number with the most digits before the point and after. NaN is greater than any other.
_WIDEST_NUMBER = "round(max(abs({0})), coalesce(max(scale({0})), 0))::text"
_ODD_ARRAY = "max(left({0}::text, 2)) FILTER (WHERE array_ndims({0}) > 1 OR array_lower({0}, 1) <> 1)"


def settle_types(
    server: Server, query: Query, columns: list[Column], blocks: Iterator[bytes], context: RunContext
) -> tuple[Iterator[bytes], list[Column]]:
    """The same blocks, and the columns with their types. A large result, or a share of one, takes a second pass."""
    places = [place for place, column in enumerate(columns) if _is_open(column) and column.name not in query.wanted]
    if not places:
        return blocks, columns
    head: list[bytes] = []
    while query.sql == query.whole and sum(map(len, head)) < CHUNK_BYTES and (block := next(blocks, None)):
        head.append(block)
    if not head:
        samples = _extremes(server, query, columns, places)
    elif sum(map(len, head)) < CHUNK_BYTES:
        parts = [postgres_text.fields(block, [pl.String()] * len(columns)) for block in head]
        samples = [pl.concat(part[place] for part in parts) for place in places]
    else:  # The connection is busy with the rows.
        with server.apart(context) as other, context.interruptible(other.cancel):
            other.begin_reading()
            samples = _extremes(other, query, columns, places)
    typed = list(columns)
    for place, sample in zip(places, samples, strict=True):
        column = columns[place]
        if column.element is None:
            dtype, advice = _decimal_for(sample.drop_nulls()), "no Decimal holds it. To compute with it, round it"
            columns_with_open_scale(context).add(column.name)
        else:
            dtype = None if sample.str.contains(postgres_text.NOT_A_LIST).any() else column.dtype
            advice = "some of its arrays are no plain lists. To compute with it, flatten it"
        typed[place] = replace(column, dtype=dtype)
        if dtype is None:
            context.log.warning("%s reads %r as text, as %s in the query.", context.name, column.name, advice)
    return itertools.chain(head, blocks), typed


def _is_open(column: Column) -> bool:
    return column.element is not None or (column.declared.startswith("numeric") and column.dtype is None)


def _extremes(server: Server, query: Query, columns: list[Column], places: list[int]) -> list[pl.Series]:
    """For each column, the one value that settles its type."""
    names = ", ".join(f"c{place}" for place in range(len(columns)))
    extremes = ", ".join((_ODD_ARRAY if columns[at].element else _WIDEST_NUMBER).format(f"c{at}") for at in places)
    (row,) = server.run(f"SELECT {extremes} FROM ({query.whole}\n) whole({names})", **query.parameters)
    return [pl.Series([text], dtype=pl.String) for text in row]


def _decimal_for(numbers: pl.Series) -> pl.DataType | None:
    if numbers.str.contains("N|I").any():  # NaN, or infinity.
        return None
    parts = numbers.str.strip_chars_start("-0").str.split_exact(".", 1).struct.unnest()
    whole, scale = (length or 0 for length in parts.select(pl.all().str.len_bytes().max()).row(0))
    return pl.Decimal(MAX_DECIMAL_DIGITS, scale) if whole + scale <= MAX_DECIMAL_DIGITS else None
