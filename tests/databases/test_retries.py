"""However an attempt ends, the next leaves exactly one copy."""

import multiprocessing
import os
import signal
import time
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

from airflow_dataflow_provider import ComponentFailed, DbSource, DerivedColumn, MemoryDestination
from airflow_dataflow_provider.connectors.sql import record
from tests.databases.flows import Attempt, Rows, fail, into, load, on_servers, rows_of, run
from tests.support.databases import Sqlite

pytestmark = on_servers

VERSION_1_TABLE = "CREATE TABLE t (id INT CHECK (id < 3), name TEXT, price DECIMAL(5,2), day DATE, at TIMESTAMP)"
VERSION_1_ROWS = pl.DataFrame(
    {
        "id": [1, 2, 3],
        "name": ["é'", None, "refused"],
        "price": [Decimal("1.50")] * 3,
        "day": [date(2024, 2, 29)] * 3,
        "at": [datetime(2024, 2, 29, 12, tzinfo=UTC)] * 3,
    }
)


def attempt_two_databases(first, second, publish, killed=None):
    """Append to a table in each database, and return the rejects. `killed` names the point at which to die."""

    def reach(point):
        if point == killed:
            os.kill(os.getpid(), signal.SIGKILL)

    class Dying(Attempt):
        def asset_used(self, uri, *, written):
            super().asset_used(uri, written=written)
            reach(f"commit {len(self.assets)}")

    source = Rows(*[{"id": [n, n]} for n in range(12)], lambda: reach("loading"), {"id": [12]})
    unique, rejects = into(first, publish=publish, on_completion=lambda: reach("loaded")), MemoryDestination()
    source >> [unique, into(second, publish=publish)]
    unique.errors >> rejects
    run(source, environment=Dying())
    return rejects.frame


@pytest.fixture(scope="module")
def processes():
    """Forks of one process that has done the imports, and has run no query."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "tests.databases.warmed"])
    return context


def doomed(variables, conn_ids, *arguments):
    os.environ.update(variables)
    attempt_two_databases(*(Sqlite(None, conn_id) for conn_id in conn_ids), *arguments)


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
@pytest.mark.parametrize("publish", ["end", "early"])
def test_a_retry_after_sigkill_leaves_one_copy_and_the_rejects(
    request, kind, publish, processes, tmp_path, monkeypatch
):
    db, other = request.getfixturevalue(kind), Sqlite(tmp_path / "other.db", "other")
    monkeypatch.setenv(*other.env.popitem())
    for point in ["loading", "loaded", "commit 1", "commit 2"] if publish == "end" else ["commit 1", "commit 2"]:
        for each, key in (db, "PRIMARY KEY"), (other, ""):
            each.run(f"DROP TABLE IF EXISTS {record.TABLE}", "DROP TABLE IF EXISTS t", f"CREATE TABLE t (id INT {key})")
        child = processes.Process(target=doomed, args=(db.env | other.env, [db.conn_id, "other"], publish, point))
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        if publish == "end":
            committed = {"commit 1": 1, "commit 2": 2}.get(point, 0)
            assert [len(rows_of(db)), len(rows_of(other))] == [13 * (committed > 0), 25 * (committed > 1)]
        rejects = attempt_two_databases(db, other, publish)
        assert (len(rows_of(db)), len(rows_of(other))) == (13, 25)
        assert rejects.select("id", "_error_record").rows() == [(n, 2 * n + 2) for n in range(12)]


def test_a_retry_gives_the_same_rejects_and_a_new_load_appends_again(db):
    db.run("CREATE TABLE t (id INT, text TEXT)")
    rows = {"id": [1.0, *[0.5] * 20], "text": [os.urandom(500).hex() for _ in range(21)]}
    first = load(db, rows, environment=Attempt())
    assert first.height == 20
    assert load(db, rows, environment=Attempt()).equals(first)
    assert len(rows_of(db)) == 1
    load(db, rows, environment=Attempt("load-2"))
    assert len(rows_of(db)) == 2


def test_no_record_is_kept_where_a_retry_needs_none(sqlite):
    load(sqlite, {"id": [1]}, mode="upsert", keys="id", create=True, environment=Attempt())
    load(sqlite, {"id": [1]}, mode="replace", environment=Attempt())
    load(sqlite, {"id": [2]})
    assert sqlite.run("SELECT name FROM sqlite_master WHERE type = 'table'") == [("t",)]


@pytest.mark.parametrize(
    ("reads", "loads"), [("table", {"mode": "replace"}), ("sql", {"mode": "upsert", "keys": "id"})]
)
def test_a_retry_does_not_work_on_its_own_result(db, reads, loads):
    db.run("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t VALUES (1, 0)")
    source = DbSource(conn_id=db.conn_id, **{reads: {"table": "t", "sql": "SELECT t.* FROM t"}[reads]})
    source >> DerivedColumn({"n": pl.col("n") + 1}) >> into(db, **loads)
    for load_id, n in ("first", 1), ("first", 1), ("second", 2):
        run(source, environment=Attempt(load_id))
        assert rows_of(db) == [(1, n)]


def test_a_table_of_the_same_name_in_another_schema_needs_no_record(postgres):
    postgres.run("CREATE TABLE tables (table_name text)")
    source = DbSource(conn_id=postgres.conn_id, sql="SELECT table_name::text FROM information_schema.tables")
    run(source >> into(postgres, "tables", "replace"), environment=Attempt())
    assert postgres.run(f"SELECT to_regclass('{record.TABLE}')") == [(None,)]


def test_records_of_version_1_still_open(sqlite):
    """They tell of a whole load of these rows, and of one that failed after the first."""
    sqlite.run(VERSION_1_TABLE, *Path(__file__).with_name("version_1.sql").read_text().split(";\n"))
    rejects = load(sqlite, VERSION_1_ROWS, environment=Attempt("complete"))
    assert rejects.select(VERSION_1_ROWS.columns).equals(VERSION_1_ROWS[2:])
    assert rejects.select("_error_message", "_error_record").row(0) == ("CHECK constraint failed: id < 3", 3)
    assert not rows_of(sqlite)
    load(sqlite, VERSION_1_ROWS, environment=Attempt("partial"), publish="always")
    assert sqlite.run("SELECT id FROM t") == [(2,)]


def test_a_record_of_a_later_version_is_refused(sqlite):
    load(sqlite, {"id": [1]}, create=True, environment=Attempt())
    sqlite.run(f"UPDATE {record.TABLE} SET version = 2")
    with pytest.raises(ComponentFailed, match="version 2"):
        load(sqlite, {"id": [1]}, environment=Attempt())


def test_parts_that_failed_attempts_published_add_up_to_one_copy(db):
    db.run("CREATE TABLE t (id INT)")
    for part, published in ([1, 1, 2], 3), ([3, 1], 4):
        with pytest.raises(ComponentFailed, match="on purpose"):
            run(Rows({"id": part}, fail) >> into(db, publish="always"), environment=Attempt())
        assert len(rows_of(db)) == published
    for _ in range(2):
        run(Rows({"id": [4, 1, 3]}, {"id": [2, 1, 1]}) >> into(db, publish="always"), environment=Attempt())
        assert [n for (n,) in rows_of(db)] == [1, 1, 1, 2, 3, 4]


def test_two_attempts_at_once_do_not_both_commit(postgres):
    load(postgres, pl.DataFrame(schema={"id": pl.Int64}), create=True, environment=Attempt("earlier"))

    def overtake():
        until_open = "SELECT 1 FROM pg_locks WHERE relation = 't'::regclass AND mode = 'RowExclusiveLock'"
        while not postgres.run(until_open):
            time.sleep(0.02)
        load(postgres, {"id": [1]}, environment=Attempt())

    with pytest.raises(ComponentFailed, match="duplicate key"):
        run(Rows({"id": [1]}, overtake) >> into(postgres), environment=Attempt())
    assert rows_of(postgres) == [(1,)]


def test_a_server_that_crashes_in_mid_load_keeps_nothing(server):
    def crash():
        server.stop()
        server.start()

    server.run("CREATE TABLE t (id INT)")
    batches = [{"id": [n]} for n in range(12)]
    with pytest.raises(ComponentFailed, match="db_destination failed"):
        run(Rows(*batches, crash, *batches) >> into(server), environment=Attempt())
    run(Rows(*batches, *batches) >> into(server), environment=Attempt())
    assert len(rows_of(server)) == 24
