"""What MySQL tells of a table."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from typing import Any

import polars as pl

from airflow_dataflow_provider.connectors.sql.dialects.base import Database
from airflow_dataflow_provider.connectors.sql.table import ZONED, Column, Reference, Table, TableName

_TYPES: dict[str, pl.DataType | None] = {
    **dict.fromkeys(["tinyint unsigned", "smallint unsigned", "mediumint unsigned", "int unsigned"], pl.Int64()),
    **dict.fromkeys(["float", "float unsigned"], pl.Float32()),
    **dict.fromkeys(["bigint unsigned", "bit"], pl.UInt64()),
    "double unsigned": pl.Float64(),
    "year": pl.Int16(),
    **dict.fromkeys(["enum", "set"], pl.String()),
    "timestamp": ZONED,
}

_ESCAPES = {"''": "'", "\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\0": "\0"}
_NO_SUCH_TABLE = {1049, 1146}
_HERE = "TABLE_SCHEMA = COALESCE(:schema, DATABASE()) AND TABLE_NAME = :table"
# InnoDB checks a DELETE row by row, so a table's reference to itself refuses it unless it cascades.
_REFERENCES = """
    SELECT k.TABLE_NAME, k.CONSTRAINT_NAME, DELETE_RULE REGEXP 'CASCADE|SET',
        (k.TABLE_SCHEMA, k.TABLE_NAME) = (REFERENCED_TABLE_SCHEMA, :table), REFERENCED_COLUMN_NAME
    FROM information_schema.KEY_COLUMN_USAGE k
    JOIN information_schema.REFERENTIAL_CONSTRAINTS USING (CONSTRAINT_SCHEMA, CONSTRAINT_NAME)
    WHERE REFERENCED_TABLE_SCHEMA = COALESCE(:schema, DATABASE()) AND k.REFERENCED_TABLE_NAME = :table
    ORDER BY 1, 2, ORDINAL_POSITION
"""


def describe(database: Database, name: TableName) -> Table | None:
    try:
        described = _text_rows(database, f"SHOW COLUMNS FROM {database.quote_table(name)}")
    except Exception as error:
        if error.args and error.args[0] in _NO_SUCH_TABLE:
            return None
        raise
    columns = {column: _column(column, declared, null, extra) for column, declared, null, _, _, extra in described}
    place = {"schema": name.schema, "table": name.name}
    indexed = _text_rows(
        database,
        "SELECT INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS "
        f"WHERE {_HERE} AND NON_UNIQUE = 0 ORDER BY INDEX_NAME, SEQ_IN_INDEX",
        **place,
    )
    keys = {index: [row[1] for row in rows] for index, rows in itertools.groupby(indexed, lambda row: row[0])}
    foreign = itertools.groupby(_text_rows(database, _REFERENCES, **place), lambda row: row[:4])
    references = [
        Reference(child, [row[4] for row in rows], bool(cascades), bool(cascades and is_own))
        for (child, _, cascades, is_own), rows in foreign
    ]
    engines = "information_schema.TABLES JOIN information_schema.ENGINES USING (ENGINE)"
    transactional = not database.run(f"SELECT 1 FROM {engines} WHERE {_HERE} AND TRANSACTIONS = 'NO'", **place)
    name = TableName(name.schema or database.settings.schema, name.name)
    return Table(name, columns, keys.get("PRIMARY", ()), list(keys.values()), references, transactional)


def _text_rows(database: Database, sql: str, **parameters: Any) -> list[list[Any]]:
    """Some servers give their catalog's text as bytes."""
    rows = database.run(sql, **parameters)
    return [[value.decode() if isinstance(value, bytes | bytearray) else value for value in row] for row in rows]


def _column(name: str, declared: str, null: str, extra: str) -> Column:
    """With what even a strict server changes in silence."""
    declared = re.sub(r"( zerofill| /\*[^']*\*/)$", "", declared)
    column = Column.parse(name, declared, _TYPES)
    kind, _, size = declared.removesuffix(")").partition("(")
    if declared in ("time", "datetime", "timestamp"):
        column = replace(column, second_scale=0)
    match kind:
        case "enum" | "set":  # It takes a number for a member's place, and "e" for "é".
            member = "|".join(map(_member_pattern, re.findall(r"'((?:[^']|'')*)'", size)))
            pattern = member if kind == "enum" else f"|(?:{member})(?:,(?:{member}))*"
            column = replace(column, length=None, pattern=pattern)
        case "year":  # 24 would be 2024, and in a YEAR(2), 1924 would too.
            column = replace(column, pattern="19[7-9].|20[0-6]." if size == "2" else "0|[0-9]{4}")
        case "binary":  # It pads with zeros.
            column = replace(column, pattern=f"[0-9a-f]{{{2 * int(size)}}}")
        case "timestamp":  # A null would be the current time.
            column = replace(column, fills_nulls=null == "NO")
    return replace(column, holds_bits=kind == "bit", default=None if extra.endswith(" GENERATED") else "DEFAULT")


def _member_pattern(quoted: str) -> str:
    """The catalog shows a character of four bytes as a question mark."""
    member = re.sub(r"''|\\[\\nr0]", lambda match: _ESCAPES[match[0]], quoted)
    return r"[?\x{10000}-\x{10FFFF}]".join(map(pl.escape_regex, member.split("?")))
