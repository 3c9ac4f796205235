"""What PostgreSQL and MySQL share: a socket, and upserts by way of a temporary table."""

from __future__ import annotations

import abc
import contextlib
import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any

from airflow_dataflow_provider.databases.database import Database, Encoded
from airflow_dataflow_provider.databases.table import Column, Table
from airflow_dataflow_provider.engine import RunContext

_STAGE = "dataflow_stage"
# The system would take two hours to notice a server that vanished without a word. These make it a minute.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Server(Database):
    placeholder = "%s"
    needs_unique_stage = False

    def open_connection(self, context: RunContext) -> Any:
        # Only a token needs Airflow, whose one thread a slow connect should not hold up.
        needs_airflow = self.settings.extra_dejson.get("iam")
        connection = context.call(self.hook.get_conn) if needs_airflow else self.hook.get_conn()
        with contextlib.suppress(OSError, AttributeError), socket.socket(fileno=os.dup(connection.fileno())) as link:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        return connection

    @contextlib.contextmanager
    def cancelled_if_cut_short(self) -> Iterator[None]:
        """Or the server would go on with a query whose rows nobody wants."""
        try:
            yield
        except BaseException:
            self.cancel()
            raise

    def upsert(self, table: Table, rows: Encoded, keys: Sequence[str], reset: Sequence[Column] = ()) -> None:
        self.create_stage(_STAGE, table, rows.columns, keys if self.needs_unique_stage else ())
        self.insert(_STAGE, rows)
        self.merge(table, _STAGE, rows.columns, keys, reset)
        self.drop_stage(_STAGE)

    @abc.abstractmethod
    def merge(
        self, table: Table, stage: str, columns: Sequence[str], keys: Sequence[str], reset: Sequence[Column]
    ) -> None:
        """Upsert the stage's rows. Keys that repeat in the database's eyes, as 'a' and 'A' can, are refused."""

    @abc.abstractmethod
    def drop_stage(self, stage: str) -> None: ...
