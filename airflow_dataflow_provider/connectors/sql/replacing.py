"""What `mode="replace"` removes, and when."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from airflow_dataflow_provider.connectors.sql.dialects.base import Database, Encoded
from airflow_dataflow_provider.connectors.sql.table import Table
from airflow_dataflow_provider.engine import DataflowError


class Replacement:
    """Deletes the old rows of a table, or of a slice of it, within the load's transaction.

    Where other tables refer to this one, that would be refused or would cascade. Such a table's rows are updated in
    place instead, and only those whose key did not come again are deleted, at the end.
    """

    def __init__(self, database: Database, table: Table, where: Mapping[str, Any], columns: Sequence[str]) -> None:
        self._database = database
        self._table = table
        self._target = database.quote_table(table.name)
        self._parameters = {f"w{place}": value for place, value in enumerate(where.values())}
        tests = [
            f"{database.quote(name)} IS NULL" if value is None else database.equals(table.columns[name], f":w{place}")
            for place, (name, value) in enumerate(where.items())
        ]
        self._slice = " AND ".join(tests) or "1 = 1"
        self._references = [each for each in table.references if where or not each.goes_with_table]
        self._keys = next((each.columns for each in self._references if set(each.columns) <= set(columns)), ())
        self._match = list(dict.fromkeys([*self._keys, *(name for name, value in where.items() if value is not None)]))
        identifying = {name for key in table.unique_keys or () for name in key}
        self._reset = [
            column for name, column in table.columns.items() if column.default and name not in {*columns, *identifying}
        ]
        self._kept = f"dataflow_kept_{uuid.uuid4().hex[:12]}"
        self._pending = False
        # Two tasks that replace the same rows at once would not see each other's, and both would stay.
        database.lock(f"replace {table.name}", str(sorted(where.items())) if where else "")
        self._start()

    @property
    def in_place(self) -> bool:
        return bool(self._keys)

    def load_in_place(self, frame: pl.DataFrame, rows: Encoded) -> None:
        """The table of kept keys refuses one that comes twice, as the table itself would have."""
        keys = self._database.encode(pl.DataFrame([frame[name] for name in self._keys]), self._table)
        self._database.insert(self._kept, keys)
        self._database.upsert(self._table, rows, self._match, self._reset)

    def finish(self) -> None:
        """Rows that are still referred to get a second chance, since the referring table may be replaced next."""
        self._pending = self.in_place and self._database.attempt(self._delete_leftovers) is not None

    def before_commit(self) -> None:
        if self._pending and (reason := self._database.attempt(self._delete_leftovers)):
            raise DataflowError(
                f"it would remove rows of {self._table.name} to which another table still refers. "
                'Replace that table in this flow too, or use mode="upsert".',
                f"Reason: {reason}",
            )

    def _start(self) -> None:
        if self.in_place:
            self._database.create_stage(self._kept, self._table, self._keys, self._keys)
            self._delete(self._database.listed(self._keys, "{0} IS NULL", " OR "))
            return
        for reference in self._references:
            if reference.cascades and self._database.run(f"SELECT 1 FROM {self._target} LIMIT 1"):
                raise DataflowError(
                    f"replacing {self._table.name} would also delete or change rows of {reference.table}, which refers "
                    f'to its {", ".join(reference.columns)}. Load that key too, or use mode="upsert".'
                )
        self._delete("1 = 1")

    def _delete_leftovers(self) -> None:
        database, name = self._database, self._database.quote(self._table.name.name)
        same_key = " AND ".join(f"{name}.{database.quote(key)} = k.{database.quote(key)}" for key in self._keys)
        has_key = database.listed(self._keys, "{0} IS NOT NULL", " AND ")
        self._delete(f"{has_key} AND NOT EXISTS (SELECT 1 FROM {self._kept} k WHERE {same_key})")

    def _delete(self, condition: str) -> None:
        """Not TRUNCATE, which locks readers out, shows some an empty table, and in MySQL commits."""
        self._database.run(f"DELETE FROM {self._target} WHERE {self._slice} AND ({condition})", **self._parameters)
