from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args

import polars as pl

from airflow_dataflow_provider.connectors.sql.destination import TableDestination
from airflow_dataflow_provider.engine import DestinationOptions, InvalidFlow

if TYPE_CHECKING:
    from airflow_dataflow_provider.connectors.sql.modes import Mode

ModeName = Literal["append", "replace", "upsert", "update"]


class DbDestination(TableDestination):
    """Loads a table through an Airflow connection, in one transaction with the connection's other destinations.

    Columns match by name. A row is rejected if the database refuses it, or if a column would round or cut its value.

    Args:
        conn_id: The Airflow connection: PostgreSQL, MySQL, MariaDB, SQLite, or any other with a `DbApiHook`.
        table: `table` or `schema.table`, spelt as the database has it.
        mode: "append" adds the rows, once however often the task is retried. "replace" swaps the table's rows, or
            those of `where`, for these. "upsert" updates the rows that have their `keys`, and adds the others.
            "update" rejects those others instead.
        keys: The columns that identify a row; for "upsert", those of a primary key or unique index. Of rows with one
            key, the last wins.
        where: For "replace", the slice to swap, as `{column: value}`. Rows outside it are rejected.
        create: Whether to create the table, from the input's columns, if it is missing.
        allow_empty: Whether "replace" may swap rows for none.
        cascade: Whether it may delete a row whose foreign keys then delete or change other rows.
        keep_identity: Whether it may write a `GENERATED ALWAYS` key. The sequence then moves past it.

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

    template_fields = ("conn_id", "table", "where")

    def __init__(
        self,
        *,
        conn_id: str,
        table: str,
        mode: ModeName | None = None,
        keys: str | Sequence[str] = (),
        where: Mapping[str, Any] | None = None,
        create: bool = False,
        allow_empty: bool = False,
        cascade: bool = False,
        keep_identity: bool = False,
        **options: Unpack[DestinationOptions],
    ) -> None:
        super().__init__(**options)
        self.keys = [keys] if isinstance(keys, str) else list(dict.fromkeys(keys or ()))
        if mode is None or mode not in get_args(ModeName):
            names = ", ".join(f'"{name}"' for name in get_args(ModeName))
            raise InvalidFlow(f"{self} needs mode=, one of {names}{f', not {mode!r}' if mode else ''}.")
        if (mode in ("append", "replace")) == bool(self.keys):
            need = "takes no keys=" if self.keys else "needs keys=, the columns that identify a row"
            raise InvalidFlow(f'{self}: mode="{mode}" {need}.')
        if where is not None and mode != "replace":
            raise InvalidFlow(f'{self}: where= names the slice for mode="replace", not for "{mode}".')
        if isinstance(where, str | pl.Expr):
            raise InvalidFlow(f'{self}: where= maps columns to values, as in {{"day": "2024-01-31"}}.')
        self.conn_id = conn_id
        self.table = table
        self.mode = mode
        self.where = where
        self.create = create
        self.allow_empty = allow_empty
        self.cascade = cascade
        self.keep_identity = keep_identity
        self.partitionable = mode != "replace"
        self.group_keys = self.keys or None

    def mode_class(self) -> type[Mode]:
        from airflow_dataflow_provider.connectors.sql.modes import MODES

        return MODES[self.mode]
