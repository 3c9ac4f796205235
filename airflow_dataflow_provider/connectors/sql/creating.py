"""What `create=True` makes."""

from __future__ import annotations

import contextlib

import polars as pl

from airflow_dataflow_provider.compute.types.digits import MAX_DECIMAL_DIGITS
from airflow_dataflow_provider.connectors.sql.destination import TableDestination
from airflow_dataflow_provider.connectors.sql.dialects.base import Dialect
from airflow_dataflow_provider.connectors.sql.slices import given_values
from airflow_dataflow_provider.connectors.sql.table import Table, TableName
from airflow_dataflow_provider.engine import ColumnError, DataflowError, RunContext

_OPEN_SCALE = 20
"""As many places as PostgreSQL gives a quotient, which leaves 18 digits before the point."""


def columns_with_open_scale(context: RunContext) -> set[str]:
    """The decimals of this run that have no more places than their values happened to need."""
    return context.shared("open scales", lambda: contextlib.nullcontext(set()))


def find_or_create(dialect: Dialect, options: TableDestination, schema: pl.Schema, context: RunContext) -> Table | None:
    """None where the input has no rows that could tell the columns of a missing table."""
    name = TableName.parse(options.table)
    dialect.check_rollback(name, context)
    if table := dialect.describe(name, context):
        return table
    if not options.create:
        raise DataflowError(f"{name.missing}, or pass create=True.")
    if not schema or all(dtype == pl.Null for dtype in schema.values()):
        return None
    where = {column: pl.Series(given_values(value)).dtype for column, value in (options.where or {}).items()}
    types = dict(schema) | {column: dtype for column, dtype in where.items() if column not in schema}
    if unknown := [column for column, dtype in types.items() if dtype == pl.Null]:
        raise ColumnError(
            f"it cannot create {name}, since {unknown[0]!r} has no value to tell its type. "
            "Declare it in the source's schema=, or create the table."
        )
    if columns_with_open_scale(context):  # Any decimal that is as wide as can be may have been computed from one.
        types = {column: _with_room(dtype) for column, dtype in types.items()}
    keys = [key for key in options.keys if key in schema]
    dialect.create(name, dialect.definition(name, types, keys), context)
    return dialect.describe(name, context)


def _with_room(dtype: pl.DataType) -> pl.DataType:
    is_open = isinstance(dtype, pl.Decimal) and dtype.precision == MAX_DECIMAL_DIGITS and dtype.scale < _OPEN_SCALE
    return pl.Decimal(MAX_DECIMAL_DIGITS, _OPEN_SCALE) if is_open else dtype
