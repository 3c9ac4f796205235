from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, get_args

import polars as pl

from airflow_dataflow_provider.engine import Destination, DestinationOptions, InvalidFlow, RunContext, Writer

Mode = Literal["append", "upsert", "replace"]


class DbDestination(Destination):
    """Loads a table through an Airflow connection, in one transaction with the connection's other destinations.

    Columns match by name. A row is rejected if the database refuses it, or if a column would round or cut its value.

    Args:
        conn_id: The Airflow connection: PostgreSQL, MySQL, MariaDB, SQLite, or any other with a `DbApiHook`.
        table: `table` or `schema.table`, spelt as the database has it.
        mode: "append" adds the rows, once however often the task is retried. "upsert" updates the rows that have
            their `keys`, and adds the others. "replace" swaps the table's rows, or those of `where`, for these.
        keys: For "upsert", the columns of a primary key or unique index. Of rows with one key, the last wins.
        where: For "replace", the slice to swap, as `{column: value}`. Rows outside it are rejected.
        create: Whether to create the table, from the input's columns, if it is missing.

    Ports:
        errors: The rejected rows, each with its reason.

    Example:
        >>> import os
        >>> os.environ["AIRFLOW_CONN_SHOP"] = '{"conn_type": "sqlite", "host": "shop.db"}'
        >>> def load(rows):
        ...     prices = DbDestination(conn_id="shop", table="prices", mode="upsert", keys="item", create=True)
        ...     Dataflow(MemorySource(rows) >> prices).run()
        >>> load({"item": ["tea", "jam"], "price": [3, 4]})
        >>> load({"item": ["jam", "oil"], "price": [5, 9]})
        >>> table = MemoryDestination()
        >>> _ = Dataflow(DbSource(conn_id="shop", table="prices") >> table).run()
        >>> show(table)
        | item | price |
        |------|-------|
        | tea  | 3     |
        | jam  | 5     |
        | oil  | 9     |
    """

    rejects = True
    template_fields = ("conn_id", "table", "where")

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        mode: Mode | None = None,
        keys: str | Sequence[str] = (),
        where: Mapping[str, Any] | None = None,
        create: bool = False,
        **options: Unpack[DestinationOptions],
    ) -> None:
        super().__init__(**options)
        self.keys = [keys] if isinstance(keys, str) else list(dict.fromkeys(keys or ()))
        if mode is None or mode not in get_args(Mode):
            raise InvalidFlow(f'{self} needs mode="append", "upsert" or "replace"{f", not {mode!r}" if mode else ""}.')
        if (mode == "upsert") != bool(self.keys):
            raise InvalidFlow(f'{self}: mode="upsert" needs keys=, the columns that identify a row; no other takes it.')
        if where is not None and mode != "replace":
            raise InvalidFlow(f'{self}: where= names the slice for mode="replace", not for "{mode}".')
        if isinstance(where, str | pl.Expr):
            raise InvalidFlow(f'{self}: where= maps columns to values, as in {{"day": "2024-01-31"}}.')
        self.conn_id = conn_id
        self.table = table
        self.mode = mode
        self.where = where
        self.create = create
        self.partitionable = mode in ("append", "upsert")
        self.group_keys = self.keys or None

    @property
    def database(self) -> str:
        return str(self.conn_id)

    def open(self, schema: pl.Schema, context: RunContext) -> Writer:
        from airflow_dataflow_provider.connectors.sql.load import Plan
        from airflow_dataflow_provider.connectors.sql.table import TableName
        from airflow_dataflow_provider.connectors.sql.writer import TableWriter

        if self.where is not None and not (isinstance(self.where, Mapping) and self.where):
            raise InvalidFlow("where= names no column. Give {column: value}, or leave it out to replace every row.")
        plan = Plan(TableName.parse(self.table), self.mode, self.keys, self.where or {}, self.create)
        return TableWriter(self.conn_id, plan, self.publish, self.max_errors, schema, context)
