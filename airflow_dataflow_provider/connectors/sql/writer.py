"""A `DbDestination` while it runs."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future

import polars as pl

from airflow_dataflow_provider.connectors.sql.connections import database_for
from airflow_dataflow_provider.connectors.sql.load import Checked, Load, Plan
from airflow_dataflow_provider.connectors.sql.record import LoadedRows, LoadRecord, digests
from airflow_dataflow_provider.connectors.sql.sharing import Site
from airflow_dataflow_provider.connectors.sql.table import Table
from airflow_dataflow_provider.engine import ERRORS, DataflowError, Page, Rejected, RunContext, Writer

_ROWS_WORTH_A_THREAD = 2000
_SPOOLED_ROWS = 20_000


class TableWriter(Writer):
    """Sends each batch as it comes, or else spools all and sends them in one turn, which can then be redone.

    It spools where its transaction may be rolled back for another's sake: in an SQLite file, and among the
    `publish="always"` destinations, of which one can fail alone.
    """

    def __init__(
        self, conn_id: str, plan: Plan, publish: str, max_errors: int | None, schema: pl.Schema, context: RunContext
    ) -> None:
        database = database_for(conn_id, context)
        group = (publish, context.name if publish == "early" else None)
        self._site = Site.of(database, context)
        self._transaction = self._site.transaction(group, database)
        self._database = self._transaction.database
        self._plan = plan
        self._schema = schema
        self._context = context
        self._load_id = context.call(context.environment.load_id) if plan.mode == "append" else None
        self._may_be_partial = publish == "always"
        self._most_faults = max_errors if context.is_linked(ERRORS) else 0
        self._spools = self._database.exclusive or self._may_be_partial
        self._spool = context.spool(context.batch_bytes // 8)
        self._pages: list[Page] = []
        self._sending: Future[None] | None = None
        self._rejects: list[Page] = []
        self._is_partial = False
        self._load: Load | None = None
        self._record: LoadRecord | None = None
        self._loaded: LoadedRows | None = None
        self._rows = self._rejected = 0
        if not self._spools:
            with self._transaction.turn(context):
                self._start()
                self._transaction.members.append(self)

    def write(self, batch: pl.DataFrame) -> Iterator[Rejected]:
        if self._spools:
            self._pages += map(self._spool.append, batch.iter_slices(_SPOOLED_ROWS))
        elif self._load is not None and batch.height:
            checked = self._check(batch)  # Meanwhile the server takes the batch before.
            yield from self._settled_rejects()
            if batch.height >= _ROWS_WORTH_A_THREAD:
                self._sending = self._context.spawn(lambda: self._send_in_turn(batch, checked))
            else:
                self._send_in_turn(batch, checked)
                yield from self._settled_rejects()

    def prepare(self) -> Iterator[Rejected]:
        yield from self._settled_rejects()
        self._is_partial = self._may_be_partial and self._context.run_failed
        with self._transaction.turn(self._context):
            if self._spools:
                self._load_spool()
                self._transaction.members.append(self)
            else:
                self._finish()
        yield from self._settled_rejects()

    def publish(self) -> None:
        self._transaction.commit(self._context)
        self._context.environment.asset_used(self._database.asset_uri(self._table_name), written=True)

    def abort(self) -> None:
        self._transaction.abandon(self)

    def redo(self) -> None:
        if not self._spools:
            raise DataflowError("its transaction was rolled back.", str(self._transaction.failure or ""))
        rejected = self._rejected
        self._load_spool(is_redo=True)
        if self._rejected != rejected:
            raise DataflowError(
                f"{self._plan.table} changed during the load, and now refuses other rows. Run it again."
            )

    def before_commit(self) -> None:
        if self._load is not None:
            self._load.before_commit()

    def _start(self) -> None:
        """Leaves `_load` None where there is nothing to load."""
        database, plan, context = self._database, self._plan, self._context
        self._load, self._rows, self._rejected, self._table_name = None, 0, 0, plan.table
        table = database.describe(plan.table, context) or self._create()
        if table is None:
            return
        self._table_name = table.name
        for other in self._transaction.members:
            if isinstance(other, TableWriter) and other is not self and other._collides_with(self):
                raise DataflowError(
                    f"{other._context.name} also loads {table.name}, and a replace could delete the other's rows. "
                    "Link both streams into one destination, or give each its own where=."
                )
        load = Load(database, table, plan, self._schema, context)
        if self._load_id is None and not self._may_be_partial and any(map(table.name.is_named_in, self._site.queries)):
            self._load_id = context.call(context.environment.load_id)  # A retry would read its own work, and redo it.
        if self._load_id is not None:
            self._record = LoadRecord(database, table.name, self._load_id, context)
            if self._record.complete:
                context.log.info("%s: an earlier attempt has loaded %s, so this one does not", context.name, table.name)
                for errors in self._record.read("rejects"):
                    self._keep_rejects(errors)
                return
            self._loaded = LoadedRows(self._record)
        load.start()
        self._load = load

    def _collides_with(self, other: TableWriter) -> bool:
        mine, theirs = str(self._table_name), str(other._table_name)
        same = mine.lower() == theirs.lower() if self._database.exclusive else mine == theirs
        return same and self._plan.overlaps(other._plan)

    def _create(self) -> Table | None:
        database, plan = self._database, self._plan
        if not plan.create:
            raise DataflowError(f"{plan.table.missing}, or pass create=True.")
        if not self._schema:
            self._context.log.warning("%s has no columns to create %s with", self._context.name, plan.table)
            return None
        lacking = {name: pl.Series([value]).dtype for name, value in plan.where.items() if name not in self._schema}
        keys = [name for name in plan.keys if name in self._schema]
        database.create(plan.table, database.definition(plan.table, {**self._schema, **lacking}, keys), self._context)
        return database.describe(plan.table, self._context)

    def _load_spool(self, *, is_redo: bool = False) -> None:
        unsent = len(self._rejects)
        self._start()
        for page in self._pages if self._load is not None else ():
            batch = self._spool.read(page)
            self._send(batch, self._check(batch))
            if self._most_faults is not None and self._rejected > self._most_faults:
                break  # These rejects fail the run.
        self._finish()
        if is_redo:
            del self._rejects[unsent:]

    def _check(self, batch: pl.DataFrame) -> Checked:
        assert self._load is not None
        return self._load.check(batch, self._loaded.are_new(batch) if self._loaded else None)

    def _send_in_turn(self, batch: pl.DataFrame, checked: Checked) -> None:
        with self._transaction.turn(self._context):
            self._send(batch, checked)

    def _send(self, batch: pl.DataFrame, checked: Checked) -> None:
        assert self._load is not None
        faults = self._load.send(checked, self._most_faults)
        if faults.height:
            records = faults["row"].cast(pl.Int64) + self._rows + 1
            rejected = Rejected(faults["message"], batch[faults["row"]], faults["column"], record=records)
            errors = rejected.to_frame(self._context.name, 0)
            self._keep_rejects(errors)
            if self._record is not None and not self._is_partial:
                self._record.add("rejects", errors)
        if self._record is not None and self._is_partial:
            accepted = checked.rows.filter(~checked.rows.is_in(faults["row"].implode()))
            self._record.add("partial", digests(batch[accepted]))
        self._rows += batch.height

    def _finish(self) -> None:
        if self._load is not None:
            self._load.finish()
            if self._record is not None and not self._is_partial:
                self._record.add("complete", pl.DataFrame({"rows": [self._rows], "rejected": [self._rejected]}))

    def _keep_rejects(self, errors: pl.DataFrame) -> None:
        """They leave after the turn, since handing them on can block."""
        self._rejects.append(self._spool.append(errors))
        self._rejected += errors.height

    def _settled_rejects(self) -> Iterator[Rejected]:
        if self._sending is not None:
            self._context.result(self._sending)
            self._sending = None
        pages, self._rejects = self._rejects, []
        for errors in map(self._spool.read, pages):
            yield Rejected(errors["_error_message"], errors, errors["_error_column"], record=errors["_error_record"])
