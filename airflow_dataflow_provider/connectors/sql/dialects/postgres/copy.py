"""COPY through libpq itself, since psycopg takes twice as long for each row."""

from __future__ import annotations

import select
import time
from collections.abc import Iterable, Iterator
from typing import Any

from airflow_dataflow_provider.connectors.sql.reading import CHUNK_BYTES

_SEND_BYTES = 256 * 2**10
_LINGER_SECONDS = 0.2


def describe(connection: Any, query: str) -> Any:
    """A query's result, without running it. The server also refuses text that is more than one statement."""
    _checked(connection.pgconn.prepare(b"", query.encode()))
    return _checked(connection.pgconn.describe_prepared(b""))


def read(connection: Any, query: str, header: bytes) -> Iterator[bytes]:
    """At least one block of whole rows, each after the `header`."""
    link = connection.pgconn
    link.send_query(f"COPY ({query}\n) TO STDOUT (FORMAT csv)".encode())
    _next_result(link)
    next_row, block, due = link.get_copy_data, bytearray(header), time.monotonic() + _LINGER_SECONDS
    while True:
        size, row = next_row(1)
        if size > 0:
            block += row
        elif size < 0:
            break
        elif len(block) > len(header) and (len(block) >= CHUNK_BYTES or time.monotonic() >= due):
            yield bytes(block)
            block, due = bytearray(header), time.monotonic() + _LINGER_SECONDS
        else:
            _await(link, select.POLLIN, _LINGER_SECONDS if len(block) > len(header) else None)
    _next_result(link)  # The end of the rows is a success only if this says so.
    link.get_result()  # None. The connection takes no other query until that has been read.
    yield bytes(block)


def write(cursor: Any, target: str, form: str, parts: Iterable[bytes | memoryview]) -> None:
    with cursor.copy(f"COPY {target} FROM STDIN (FORMAT {form})") as copy:
        for data in parts:
            for start in range(0, len(data), _SEND_BYTES):
                copy.write(data[start : start + _SEND_BYTES])
                _flush(cursor.connection.pgconn)  # Or libpq would pile it all up, and move the pile with each send.


def _next_result(link: Any) -> None:
    _flush(link)
    while link.is_busy():
        _await(link, select.POLLIN)
    _checked(link.get_result())


def _flush(link: Any) -> None:
    while link.flush():
        _await(link, select.POLLOUT | select.POLLIN)


def _await(link: Any, events: int, seconds: float | None = None) -> None:
    poll = select.poll()
    poll.register(link.socket, events)
    poll.poll(None if seconds is None else seconds * 1000)
    link.consume_input()


def _checked(result: Any) -> Any:
    from psycopg import errors, pq

    if result.status == pq.ExecStatus.FATAL_ERROR:
        raise errors.error_from_result(result)
    return result
