"""What PostgreSQL tells of a table, and of a query's result."""

from __future__ import annotations

from dataclasses import replace

from airflow_dataflow_provider.connectors.sql.dialects.base import Database
from airflow_dataflow_provider.connectors.sql.dialects.postgres import copy as postgres_copy
from airflow_dataflow_provider.connectors.sql.table import Column, Reference, Table, TableName
from airflow_dataflow_provider.engine import DataflowError

_SHORT_TEXTS = {"name": "varchar(63)", '"char"': "varchar(1)"}
# Not to_regclass, whose cache can miss a table that another session has just created.
_TABLE = """
    SELECT c.oid, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relname = :name AND relkind IN ('r', 'p', 'v', 'm', 'f')
        AND coalesce(nspname = :schema, nspname = ANY(current_schemas(true)))
    ORDER BY array_position(current_schemas(true), nspname) LIMIT 1
"""
_COLUMNS = """
    WITH RECURSIVE typed AS (
        SELECT attnum, atttypid AS type, atttypmod AS modifier FROM pg_attribute WHERE attrelid = :oid
        UNION ALL SELECT attnum, typbasetype, typtypmod FROM typed JOIN pg_type ON oid = type AND typtype = 'd'
    )
    SELECT attname, format_type(type, modifier), attnotnull AND NOT atthasdef AND attidentity = '', attgenerated <> ''
    FROM pg_attribute JOIN typed USING (attnum) JOIN pg_type ON pg_type.oid = type AND typtype <> 'd'
    WHERE attrelid = :oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_NAMES = "ARRAY(SELECT attname::text FROM unnest({}) n JOIN pg_attribute ON attrelid = :oid AND attnum = n)"
_UNIQUE_KEYS = f"""
    SELECT indisprimary, indimmediate, {_NAMES.format("(indkey::int2[])[0:indnkeyatts - 1]")} FROM pg_index
    WHERE indrelid = :oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
"""
_REFERENCES = f"""
    SELECT conrelid::regclass::text, {_NAMES.format("confkey")}, confdeltype IN ('c', 'n', 'd'), conrelid = :oid
    FROM pg_constraint WHERE contype = 'f' AND confrelid = :oid ORDER BY conname
"""
_RESULT_TYPES = """
    SELECT format_type(type, modifier), coalesce(attndims, 0) > 1
    FROM unnest(:types::oid[], :modifiers::int[], :tables::oid[], :places::int[])
        WITH ORDINALITY AS result(type, modifier, source, place, n)
    LEFT JOIN pg_attribute ON attrelid = source AND attnum = place ORDER BY n
"""


def describe(database: Database, name: TableName) -> Table | None:
    found = database.run(_TABLE, schema=name.schema, name=name.name)
    if not found:
        return None
    ((oid, schema),) = found
    name = TableName(schema, name.name)
    # This needs no privilege, and locks the table: no column can change its type until the transaction ends.
    postgres_copy.describe(database.connection, f"SELECT FROM {database.quote_table(name)}")
    columns = {
        column: replace(_column(column, declared), required=required, default=None if generated else "DEFAULT")
        for column, declared, required, generated in database.run(_COLUMNS, oid=oid)
    }
    keys = database.run(_UNIQUE_KEYS, oid=oid)
    return Table(
        name,
        columns,
        primary_key=next((names for primary, _, names in keys if primary), ()),
        unique_keys=[names for _, immediate, names in keys if immediate],
        references=[Reference(*row) for row in database.run(_REFERENCES, oid=oid)],
    )


def result_columns(database: Database, query: str) -> list[Column]:
    """Describe a query without running it. The server also refuses text that is more than one statement."""
    result = postgres_copy.describe(database.connection, query)
    places = range(result.nfields)
    if not places:
        raise DataflowError("its statement is not a query. Give one that returns rows.")
    facts = {"types": result.ftype, "modifiers": result.fmod, "tables": result.ftable, "places": result.ftablecol}
    types = database.run(_RESULT_TYPES, **{name: [fact(place) for place in places] for name, fact in facts.items()})
    return [
        _column(result.fname(place).decode(), "text" if nested or declared == "box[]" else declared)
        for place, (declared, nested) in enumerate(types)
    ]


def _column(name: str, declared: str) -> Column:
    column = replace(Column.parse(name, _SHORT_TEXTS.get(declared, declared)), declared=declared)
    element = column.element and replace(column.element, holds_infinity=True)
    return replace(column, holds_infinity=True, element=element)
