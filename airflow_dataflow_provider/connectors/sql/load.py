"""One pass of a destination's rows into its table, within a transaction that someone else commits."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.compute.types import convert
from airflow_dataflow_provider.connectors.sql.dialects.base import Database, Encoded
from airflow_dataflow_provider.connectors.sql.dialects.server import Server
from airflow_dataflow_provider.connectors.sql.fitting import fit
from airflow_dataflow_provider.connectors.sql.replacing import Replacement
from airflow_dataflow_provider.connectors.sql.table import Table, TableName
from airflow_dataflow_provider.engine import ERRORS, ColumnError, DataflowError, RunContext, require_columns

FAULTS = pl.Schema({"row": pl.UInt32, "column": pl.String, "message": pl.String})
"""Which rows of a batch are rejected, and why."""

_PARTS = 16


class Plan(NamedTuple):
    table: TableName
    mode: str
    keys: Sequence[str]
    where: Mapping[str, Any]
    create: bool

    def overlaps(self, other: Plan) -> bool:
        """Whether one could delete the other's rows, if they load one table."""
        apart = any(str(other.where.get(name, value)) != str(value) for name, value in self.where.items())
        return "replace" in (self.mode, other.mode) and not apart


class Checked(NamedTuple):
    """A batch that is ready to send."""

    frame: pl.DataFrame
    """The rows that fit, with the table's names and types."""
    rows: pl.Series
    """Where they stand in the batch."""
    encoded: list[Encoded]
    faults: pl.DataFrame


class Load:
    def __init__(self, database: Database, table: Table, plan: Plan, schema: pl.Schema, context: RunContext) -> None:
        """Checks the columns. It does not use the connection, and nor does `check`."""
        self.table = table
        self._database = database
        self._plan = plan
        self._context = context
        self._names = {name: self._own_name(name) for name in schema}
        self._require(list(self._names.values()), "Match the names with a Rename, or drop those columns with a Select.")
        self._require(list(map(self._own_name, plan.where)), "Correct where=.")
        if len(set(self._names.values())) < len(schema):
            raise ColumnError(
                f"two of its input's columns differ only in case, which {table.name} ignores. Rename one."
            )
        if schema:
            require_columns(schema, plan.keys)
        self._keys = [self._own_name(name) for name in plan.keys]
        if self._keys and not table.is_unique(self._keys):
            raise DataflowError(
                f"{table.name} has no primary key or unique index on exactly {', '.join(self._keys)}. "
                "Add one, or give keys= the columns of one."
            )
        if not table.transactional:
            raise DataflowError(f"{table.name} cannot roll a failed load back. Give it ENGINE=InnoDB.")
        self._slice = {self._own_name(name): self._slice_value(name, value) for name, value in plan.where.items()}
        self._replacement: Replacement | None = None

    def start(self) -> None:
        if self._plan.mode == "replace":
            where = {name: self._database.parameter(value, self.table) for name, value in self._slice.items()}
            columns = [*self._names.values(), *self._slice]
            self._replacement = Replacement(self._database, self.table, where, columns)

    def check(self, batch: pl.DataFrame, wanted: pl.Series | None = None) -> Checked:
        """Set aside the rows that the table would not keep as they are. Those not `wanted` are left out."""
        columns: dict[str, pl.Series] = {}
        found: list[tuple[pl.Series, str, str]] = []
        for values in batch:
            column = self.table.columns[self._names[values.name]]
            fitted, misfits = fit(values, column)
            columns[column.name], fitted = fitted.alias(column.name), fitted.alias("")
            if misfits is not None:
                advice = "Correct, round or cut it first, or widen the column."
                found.append((misfits, values.name, f"The value does not fit {column.declared} exactly. {advice}"))
            if column.name in self._keys and fitted.has_nulls():
                found.append((fitted.is_null(), values.name, "A key is null, so it matches no row."))
            if (value := self._slice.get(column.name)) is not None:
                outside = fitted.ne_missing(convert(value.alias(""), fitted.dtype).values)
                found.append(
                    (outside, values.name, f"The row is outside the slice to replace, where it is {value[0]}.")
                )
        for name, value in self._slice.items():
            columns.setdefault(name, value.new_from_index(0, batch.height))
        frame, rows = pl.DataFrame(list(columns.values())), pl.int_range(batch.height, dtype=pl.UInt32, eager=True)
        faults = []
        for mask, name, message in found:
            mask = mask if wanted is None else mask & wanted
            faults.append(mask.arg_true().to_frame("row").with_columns(column=pl.lit(name), message=pl.lit(message)))
            wanted = ~mask if wanted is None else wanted & ~mask
        if wanted is not None:
            frame, rows = frame.filter(wanted), rows.filter(wanted)
        return Checked(frame, rows, self._encode(frame), pl.concat([FAULTS.to_frame(), *faults]))

    def send(self, checked: Checked, most_faults: int | None) -> pl.DataFrame:
        """Load what the database accepts, and return all the batch's faults. It may stop once past `most_faults`."""
        refused = []
        for place, reason in self._refusals(checked.frame, 0, checked.encoded) if checked.frame.height else ():
            refused.append((checked.rows[place], None, reason))
            if most_faults is not None and len(refused) > most_faults:
                break
        if not refused and checked.faults.is_empty():
            return checked.faults
        return pl.concat([checked.faults, pl.DataFrame(refused, schema=FAULTS, orient="row")]).sort("row")

    def finish(self) -> None:
        if self._replacement is not None:
            self._replacement.finish()

    def before_commit(self) -> None:
        if self._replacement is not None:
            self._replacement.before_commit()

    def _refusals(self, frame: pl.DataFrame, start: int, encoded: Sequence[Encoded] = ()) -> Iterator[tuple[int, str]]:
        """Try the rows together. If the database refuses them, try smaller parts in order, down to single rows."""
        database, step = self._database, -(-frame.height // _PARTS)
        if database.has_savepoints or frame.height == 1 or not self._context.is_linked(ERRORS):
            self._context.check()
            reason = database.attempt(functools.partial(self._change, frame, *(encoded or self._encode(frame))))
            if reason is None:
                return
            if frame.height == 1:
                yield start, reason
                return
            if not database.has_savepoints:
                fix = "Fix the row, or link .errors to a destination."
                raise DataflowError(f"the database refused a row. {fix}", f"Reason: {reason}")
        for offset in range(0, frame.height, step):
            yield from self._refusals(frame.slice(offset, step), start + offset)

    def _encode(self, frame: pl.DataFrame) -> list[Encoded]:
        """All the rows; or, where one statement can upsert a key only once, each key's last and then the others."""
        parts = [frame]
        if self._keys and isinstance(self._database, Server):
            keys = pl.DataFrame([frame[name].alias(str(place)) for place, name in enumerate(self._keys)])
            if keys.n_unique() < frame.height:
                is_last = keys.to_struct().is_last_distinct()
                parts = [frame.filter(is_last), frame.filter(~is_last)]
        return [self._database.encode(part, self.table) for part in parts if part.height]

    def _change(self, frame: pl.DataFrame, rows: Encoded, overridden: Encoded | None = None) -> None:
        database = self._database
        if self._keys:
            database.upsert(self.table, rows, self._keys)
        elif self._replacement is not None and self._replacement.in_place:
            self._replacement.load_in_place(frame, rows)
        else:
            database.insert(database.quote_table(self.table.name), rows)
        if overridden is not None and isinstance(database, Server):
            database.rehearse(self.table, overridden, self._keys)

    def _own_name(self, name: str) -> str:
        """The table's spelling of a column's name."""
        columns = self.table.columns
        if name not in columns and self._database.ignores_case:
            name = next((own for own in columns if own.lower() == name.lower()), name)
        return name

    def _require(self, names: Sequence[str], fix: str) -> None:
        try:
            require_columns(self.table.columns, names, f"the table {self.table.name}")
        except ColumnError as error:
            raise ColumnError(f"{error} {fix}") from None

    def _slice_value(self, name: str, value: Any) -> pl.Series:
        column = self.table.columns[self._own_name(name)]
        if isinstance(value, list | tuple | set | dict):
            raise DataflowError(f"where= gives {name!r} several values. Give one, and a destination for each slice.")
        given = pl.Series(column.name, [str(value) if pl.Series([value]).dtype == pl.Object else value])
        fitted, misfits = fit(given, column)
        if misfits is not None or fitted.has_nulls() != (value is None):
            raise DataflowError(
                f"where= gives {name!r} a value that does not fit {column.declared}.", f"It is {value!r}."
            )
        return fitted
