"""A table beside the target, which holds one value for some of its keys."""

from __future__ import annotations

import hashlib

import sqlalchemy as sa

from airflow_dataflow_provider.connectors.sql.table import Table, TableName
from airflow_dataflow_provider.connectors.sql.target import Target
from airflow_dataflow_provider.engine import DataflowError

_NAME_BYTES = 56


def marks_table(target: Target, purpose: str, column: str) -> Table:
    """It has the target's keys and `column`, and is created on first use. Hold the target's lock."""
    dialect, table = target.dialect, target.table
    name = f"dataflow_{purpose}_{table.name.name}"
    if len(name.encode()) > _NAME_BYTES:
        name = f"dataflow_{purpose}_{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    marks = Table(TableName(table.name.schema, name), {each: table.columns[each] for each in [*target.keys, column]})
    found = dialect.describe(marks.name, target.context)
    if found is None:
        query = dialect.no_rows(sa.select(*(table.core.c[each] for each in marks.columns)))
        try:
            dialect.create_from(marks.name, query, [table.columns[key] for key in target.keys], target.context)
        except Exception as error:
            raise DataflowError(
                f"it cannot create {marks.name}, which needs the columns {', '.join(marks.columns)} of {table.name}, "
                "with nulls allowed and an index on the keys. Create it, and grant this role all rights to its rows.",
                str(error),
            ) from error
    elif found.columns.keys() != marks.columns.keys():
        raise DataflowError(
            f"{marks.name} is for other keys or another column than this load's. Drop it, if it is stale."
        )
    return marks
