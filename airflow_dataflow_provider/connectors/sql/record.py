"""The load record, which commits with a load's rows and tells a retry what is done."""

from __future__ import annotations

import base64
import datetime
import hashlib
import io
import json
from collections import Counter
from collections.abc import Iterator

import polars as pl

from airflow_dataflow_provider.connectors.sql.dialects.base import Database
from airflow_dataflow_provider.connectors.sql.table import TableName
from airflow_dataflow_provider.engine import DataflowError, RunContext

TABLE = "airflow_dataflow_loads"
VERSION = 1

_PIECE_CHARACTERS = 4000
_DEFINITION = {
    "load_key": "VARCHAR(64)",
    "entry": "INTEGER",
    "piece": "INTEGER",
    "version": "INTEGER",
    "kind": "VARCHAR(16)",
    "destination": "VARCHAR(250)",
    "loaded_at": "VARCHAR(32)",
    "content": f"VARCHAR({_PIECE_CHARACTERS})",
}


class LoadRecord:
    """One destination's entries: "complete", its "rejects", and the digests of the rows of a "partial" load."""

    def __init__(self, database: Database, table: TableName, load_id: str, context: RunContext) -> None:
        self._database = database
        self._destination = f"{context.name} -> {table}"[:250]
        self._key = hashlib.sha256(json.dumps([load_id, context.name, table.name]).encode()).hexdigest()
        name = TableName(table.schema, TABLE)
        self._target = database.quote_table(name)
        described = database.describe(name, context)
        if described is None:
            self._create(name, context)
            described = database.describe(name, context)
        assert described is not None
        self._table = described
        entries = self._select("entry", "kind", "version", piece=0)
        if newer := [version for _, _, version in entries if version > VERSION]:
            raise DataflowError(f"an earlier attempt wrote version {newer[0]} of {TABLE}. Upgrade this package.")
        self._kinds: dict[int, str] = {entry: kind for entry, kind, _ in entries}
        self.complete = "complete" in self._kinds.values()

    def read(self, kind: str) -> Iterator[pl.DataFrame]:
        for entry in sorted(entry for entry, its_kind in self._kinds.items() if its_kind == kind):
            pieces = sorted(map(tuple, self._select("piece", "content", entry=entry)))
            yield pl.read_ipc_stream(base64.b64decode("".join(content for _, content in pieces)))

    def add(self, kind: str, frame: pl.DataFrame) -> None:
        """The primary key stops a second attempt that runs at the same time from committing too."""
        buffer = io.BytesIO()
        frame.write_ipc_stream(buffer, compression="zstd")
        text = base64.b64encode(buffer.getbuffer()).decode()
        entry, now = len(self._kinds), datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        rows = [
            (self._key, entry, piece, VERSION, kind, self._destination, now, text[start : start + _PIECE_CHARACTERS])
            for piece, start in enumerate(range(0, len(text), _PIECE_CHARACTERS))
        ]
        pieces = pl.DataFrame(rows, schema=list(_DEFINITION), orient="row")
        self._database.insert(self._target, self._database.encode(pieces, self._table))
        self._kinds[entry] = kind

    def _select(self, *columns: str, **equal: int) -> list[tuple]:
        values = {"load_key": self._key, **equal}
        where = " AND ".join(f"{self._database.quote(name)} = :{name}" for name in values)
        return self._database.run(
            f"SELECT {self._database.listed(columns)} FROM {self._target} WHERE {where}", **values
        )

    def _create(self, name: TableName, context: RunContext) -> None:
        database = self._database
        columns = [f"{database.quote(column)} {declared} NOT NULL" for column, declared in _DEFINITION.items()]
        key = f"PRIMARY KEY ({database.listed(list(_DEFINITION)[:3])})"
        try:
            database.create_lasting(name, f"CREATE TABLE {self._target} ({', '.join([*columns, key])})", context)
        except Exception as error:
            raise DataflowError(
                f"it cannot create {name}, which keeps a retry from loading twice. "
                "Create it as docs/databases.md shows, or upsert or replace a table that the flow does not read.",
                str(error),
            ) from error


class LoadedRows:
    """The rows that earlier attempts published before they failed, each as often as they published it."""

    def __init__(self, record: LoadRecord) -> None:
        self._left = Counter(digest for frame in record.read("partial") for digest in frame.to_series())

    def are_new(self, rows: pl.DataFrame) -> pl.Series | None:
        """Ticks off the rows that are loaded. None if no row can be."""
        if not self._left:
            return None
        new = []
        for digest in digests(rows).to_series():
            new.append(self._left[digest] <= 0)
            if not new[-1]:
                self._left[digest] -= 1
        return pl.Series(new, dtype=pl.Boolean)


def digests(rows: pl.DataFrame) -> pl.DataFrame:
    """Not Polars' own row hash, which changes between its versions."""
    values = [hashlib.blake2b(repr(row).encode(), digest_size=16).digest() for row in rows.iter_rows()]
    return pl.Series("digest", values, dtype=pl.Binary).to_frame()
