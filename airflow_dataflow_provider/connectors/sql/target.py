"""A table as one destination loads it: which input goes to which column, and which rows fit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import polars as pl
import sqlalchemy as sa

from airflow_dataflow_provider.compute.types.numbers import may_be_code
from airflow_dataflow_provider.connectors.sql.destination import TableDestination
from airflow_dataflow_provider.connectors.sql.dialects.base import Dialect, Expression
from airflow_dataflow_provider.connectors.sql.fitting import fit
from airflow_dataflow_provider.connectors.sql.slices import Slice
from airflow_dataflow_provider.connectors.sql.table import Table
from airflow_dataflow_provider.engine import (
    ColumnError,
    DataflowError,
    InvalidFlow,
    Rejected,
    RunContext,
    require_columns,
)

_CODE = (
    "The text would lose its form as a number, as 01067 or 1E5 would. "
    "If it is a number, declare that with schema= or a DataConversion. If it is a code, make the column text."
)


class Fitted(NamedTuple):
    frame: pl.DataFrame
    """All of a batch's rows, with the table's names and types."""
    kept: pl.Series | None
    """Which of them to send. None for all."""
    rejected: list[Rejected]


class Target:
    def __init__(
        self, dialect: Dialect, table: Table, options: TableDestination, schema: pl.Schema, context: RunContext
    ) -> None:
        """Checks the names. It does not use the connection, and nor does `fit`."""
        self.dialect = dialect
        self.table = table
        self.options = options
        self.context = context
        if schema:
            require_columns(schema, options.keys)
        names = self.own_names(schema, "Match the names with a Rename, or drop those columns with a Select.")
        if len(set(names)) < len(names):
            raise ColumnError(
                f"two of its input's columns differ only in case, which {table.name} ignores. Rename one."
            )
        # The database works a computed column out again, so a table can be copied to its twin.
        self._names = {given: own for given, own in zip(schema, names, strict=True) if not table.columns[own].computed}
        self.keys = self.own_names(options.keys, "Correct keys=.")
        if options.where is not None and not (isinstance(options.where, Mapping) and options.where):
            raise InvalidFlow("where= names no column. Give {column: value}, or leave it out to take in every row.")
        where = options.where or {}
        self.slice = Slice(
            dialect, table, dict(zip(self.own_names(where, "Correct where=."), where.values(), strict=True))
        )
        self.columns = list(dict.fromkeys([*self._names.values(), *self.slice.constants]))
        """Those that get values."""
        if schema and (lacking := [name for name in [*self.keys, *self.slice.columns] if name not in self.columns]):
            raise ColumnError(
                f"its input gives no value for {lacking[0]!r}, which keys= or where= needs. Add that column."
            )
        if not table.transactional:
            raise DataflowError(f"{table.name} cannot roll a failed load back. Give it ENGINE=InnoDB.")

    def own_names(self, names: Iterable[str], fix: str) -> list[str]:
        """The table's spelling of these columns' names."""
        found = [self.table.spelling(name, self.dialect.ignores_case) for name in names]
        self.dialect.check_names(found)
        try:
            require_columns(self.table.columns, found, f"the table {self.table.name}")
        except ColumnError as error:
            raise ColumnError(f"{error} {fix}") from None
        return found

    def fit(self, batch: pl.DataFrame, wanted: pl.Series | None = None) -> Fitted:
        """Reject the rows that the table would not keep as they are. Those not `wanted` are passed over."""
        columns: dict[str, pl.Series] = {}
        faults: list[tuple[pl.Series, str, str]] = []
        for given, own in self._names.items():
            column = self.table.columns[own]
            values, misfits = fit(batch[given], column)
            columns[own] = values = values.alias(own)
            if misfits is not None:
                advice = "Correct, round or cut it first, or widen the column."
                faults.append((misfits, f"The value does not fit {column.declared} exactly. {advice}", given))
            if column.holds_numbers and batch[given].dtype == pl.String:
                faults.append((may_be_code(batch[given]), _CODE, given))
            if own in self.keys and values.has_nulls():
                faults.append((values.alias("").is_null(), "A key is null, so it matches no row.", given))
            if own in self.slice.columns:
                faults.append((*self.slice.outside(values), given))
        for own, value in self.slice.constants.items():
            columns.setdefault(own, value.new_from_index(0, batch.height))
        rejected = []
        for mask, message, given in faults:
            mask = mask.alias("") if wanted is None else mask.alias("") & wanted
            if mask.any():
                rejected.append(Rejected.where(batch, mask, message, given))
                wanted = ~mask if wanted is None else wanted & ~mask
        return Fitted(pl.DataFrame(list(columns.values())), wanted, rejected)

    def same_key(self, stored: sa.FromClause, staged: sa.FromClause, keys: Sequence[str]) -> Expression:
        columns = self.table.columns
        return sa.and_(*(stored.c[name] == self.dialect.key(staged.c[name], columns[name]) for name in keys))

    def differs(self, stored: sa.FromClause, values: Mapping[str, Expression]) -> Expression:
        columns = self.table.columns
        return sa.or_(*(self.dialect.differs(stored.c[name], new, columns[name]) for name, new in values.items()))
