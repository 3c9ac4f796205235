"""What a task does when it runs again after a commit."""

import threading

import polars as pl
import pytest

from airflow_dataflow_provider import ComponentFailed, CsvDestination, CsvSource, DbSource, Filter, MemoryDestination
from airflow_dataflow_provider.engine import CannotFinish
from tests.attempts import Task
from tests.databases.flows import Rows, fail, into, on_servers, rows_of, run

pytestmark = on_servers


def refusal(*flow, environment):
    with pytest.raises(
        ComponentFailed, match=r"mark the task successful.*airflow dataflow forget dag run load"
    ) as raised:
        run(*flow, environment=environment)
    assert isinstance(raised.value.__cause__, CannotFinish)
    return str(raised.value)


@pytest.fixture
def orders(db):
    """Reads the orders past a watermark, and moves it."""
    db.run("CREATE TABLE orders (id INT)", "INSERT INTO orders VALUES (1), (2)", "CREATE TABLE t (id INT, day INT)")
    db.run("CREATE TABLE marks (name INT PRIMARY KEY, id INT)", "INSERT INTO marks VALUES (0, 0)")
    new = DbSource(conn_id=db.conn_id, sql="SELECT id FROM orders WHERE id > (SELECT id FROM marks)")
    newest = DbSource(conn_id=db.conn_id, sql="SELECT 0 AS name, max(id) AS id FROM orders")
    return new, newest >> into(db, "marks", "upsert", keys="name")


@pytest.mark.parametrize("options", [{}, {"mode": "replace", "where": {"day": 1}}])
def test_a_transaction_is_skipped_whole_and_reported_with_its_own_counts(db, orders, options):
    new, marks = orders
    new >> into(db, name="rows", **options)
    task = Task()
    run(new, marks, environment=task.retry())
    db.run("INSERT INTO orders VALUES (3)")
    counts = run(new, marks, environment=task.retry())["rows"]
    assert (counts.already_published, counts.rows_out, counts.rows_inserted, counts.rows_written) == (True, 2, 2, 0)
    assert (len(rows_of(db)), rows_of(db, "marks")) == (2, [(0, 2)])
    assert "now reads other rows" in refusal(new, marks, environment=task.clear())


def test_what_remains_is_written_only_from_the_same_rows(db, orders, tmp_path):
    new, marks = orders
    new >> [into(db), CsvDestination(tmp_path / "new.csv")]
    task = Task()
    run(new, marks, environment=task.retry())
    refusal(new, marks, environment=task.retry())
    assert (tmp_path / "new.csv").read_text() == "id\n1\n2\n"


def test_recorded_rejects_need_no_input(db, orders, tmp_path):
    new, marks = orders
    db.run("CREATE TABLE small (id INT CHECK (id < 2))")
    (new >> into(db, "small")).errors >> CsvDestination(tmp_path / "bad.csv")
    task = Task()
    for _ in range(2):
        run(new, marks, environment=task.retry())
        assert (tmp_path / "bad.csv").read_text().splitlines()[1].startswith("2,")
        (tmp_path / "bad.csv").unlink()


@pytest.mark.parametrize("how", ["retry", "clear"])
def test_a_file_that_joins_a_glob_is_not_passed_over(sqlite, tmp_path, how):
    (tmp_path / "a.csv").write_text("id\n1\n")
    flow, task = CsvSource(tmp_path / "*.csv") >> into(sqlite, create=True), Task()
    run(flow, environment=task.retry())
    assert run(flow, environment=getattr(task, how)())["db_destination"].already_published
    (tmp_path / "b.csv").write_text("id\n2\n")
    assert (
        f"1 rows to t through 'sqlite', having read {tmp_path}/a.csv, but csv_source now reads other files"
        in refusal(flow, environment=getattr(task, how)())
    )


def test_rows_are_the_same_in_any_order_and_batches(sqlite):
    task = Task()
    run(Rows({"id": [1, 2, 3]}) >> into(sqlite, create=True), environment=task.retry())
    run(Rows({"id": [3]}, {"id": [2, 1]}) >> into(sqlite), environment=task.clear())
    assert len(rows_of(sqlite)) == 3


def test_a_clear_is_refused_once_a_task_upstream_has_run_or_the_table_is_empty(db):
    flow, task = Rows({"id": [1]}) >> into(db, create=True), Task()
    run(flow, environment=task.retry())
    assert "a task upstream has run since" in refusal(flow, environment=task.clear(upstream=True))
    task.upstream_runs = 0
    db.run("DELETE FROM t")
    assert "those rows are gone" in refusal(flow, environment=task.retry())


def test_a_destination_that_is_added_leaves_the_others_published(db):
    task = Task()
    run(Rows({"id": [1]}) >> into(db, create=True), environment=task.retry())
    result = run(Rows({"id": [1]}) >> [into(db, "new", create=True), into(db)], environment=task.retry())
    assert [result[name].publication for name in ("db_destination", "db_destination_2")] == [
        "published",
        "already published",
    ]
    run(Rows({"id": [1]}) >> [into(db, "new"), into(db)], environment=task.retry())
    assert rows_of(db) == rows_of(db, "new") == [(1,)]
    assert "destinations for" in refusal(Rows({"id": [1]}) >> [into(db), into(db)], environment=task.retry())
    assert "mode= or where=" in refusal(Rows({"id": [1]}) >> into(db, mode="replace"), environment=task.retry())


def test_a_clear_is_refused_if_the_slice_is_gone_or_the_flow_now_loads_something_else(sqlite):
    sqlite.run("CREATE TABLE t (id INT, day INT)", "INSERT INTO t VALUES (0, 0)", "CREATE TABLE other (id INT)")
    source, task = lambda: Rows({"id": [1, 2]}), Task()
    run(source() >> into(sqlite), environment=task.retry())
    assert "from 2 rows, where this try has 1" in refusal(
        source() >> Filter(pl.col("id") > 1) >> into(sqlite), environment=task.clear()
    )
    assert "no longer loads t" in refusal(source() >> into(sqlite, "other"), environment=task.clear())
    task, day = Task(), {"mode": "replace", "where": {"day": 1}}
    flow = source() >> [into(sqlite, **day), into(sqlite, "other")]
    run(flow, environment=task.retry())
    sqlite.run("DELETE FROM t WHERE day = 1")
    assert "those rows are gone from t" in refusal(flow, environment=task.clear())


def test_one_entry_serves_the_tables_of_two_schemas(postgres):
    postgres.run("DROP SCHEMA IF EXISTS other CASCADE", "CREATE SCHEMA other")
    flow, task = Rows({"id": [1]}), Task()
    flow >> [into(postgres, create=True), into(postgres, "other.u", create=True)]
    for _ in range(2):
        run(flow, environment=task.retry())
    assert rows_of(postgres) == rows_of(postgres, "other.u") == [(1,)]
    postgres.run("DROP SCHEMA other CASCADE")


def test_a_run_that_was_deleted_and_made_again_is_a_new_load(sqlite):
    flow = Rows({"id": [1]}) >> into(sqlite, create=True)
    run(flow, environment=Task().retry())
    task = Task()
    for _ in range(2):
        run(flow, environment=task.retry())
    assert len(rows_of(sqlite)) == 2


def test_a_log_of_rejects_does_not_stand_in_the_way_of_corrected_input(db):
    db.run("CREATE TABLE t (id INT CHECK (id > 0))")
    source, task = Rows({"id": [1, -1, -2]}), Task()
    (source >> into(db, max_errors=1)).errors >> into(db, "log", create=True, publish="always")
    with pytest.raises(ComponentFailed, match="max_errors"):
        run(source, environment=task.retry())
    source.steps = [{"id": [1, -1, 2]}]
    run(source, environment=task.clear(upstream=True))
    assert (len(rows_of(db)), len(rows_of(db, "log"))) == (2, 2)


def test_a_partial_update_of_the_database_that_a_flow_reads_is_not_done_again(db):
    db.run("CREATE TABLE t (id INT PRIMARY KEY, n INT)", "INSERT INTO t VALUES (1, 0)")
    source, task, loaded = DbSource(conn_id=db.conn_id, sql="SELECT id, n + 1 AS n FROM t"), Task(), threading.Event()
    source >> into(db, mode="upsert", keys="id", publish="always", on_completion=loaded.set)
    with pytest.raises(ComponentFailed, match="on purpose"):
        run(source, Rows(loaded.wait, fail) >> MemoryDestination(), environment=task.retry())
    assert "only some of its rows" in refusal(source, environment=task.retry())
    assert rows_of(db) == [(1, 1)]


def test_a_refusal_at_the_commit_comes_before_any_other_connection_commits(sqlite, postgres):
    postgres.run("CREATE TABLE t (id INT UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    with pytest.raises(ComponentFailed, match="duplicate key"):
        run(Rows({"id": [1, 1]}) >> [into(sqlite, create=True), into(postgres), MemoryDestination()])
    assert not sqlite.run("SELECT * FROM sqlite_master")
