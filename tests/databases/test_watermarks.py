import threading
import time
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from airflow_dataflow_provider import (
    Aggregate,
    ComponentFailed,
    CsvDestination,
    Dataflow,
    DbLookup,
    DbSource,
    InvalidFlow,
    Limit,
    MemoryDestination,
    Watermark,
)
from airflow_dataflow_provider.cli import ledgers
from tests.attempts import Task
from tests.databases.flows import Rows, fail, into, load, on_servers, rows_of, run

pytestmark = on_servers

UPSERT = {"mode": "upsert", "keys": "id", "create": True}


def new_rows(db, column, store=None, sql=None, **options):
    watermark = Watermark(column, store=(store or db).conn_id, **options)
    return DbSource(conn_id=db.conn_id, sql=sql, table=None if sql else "orders", incremental=watermark, name="new")


def change(db, **hours):
    """Sets each order's time, such as `n1=3` for order 1."""
    times = [None if hour is None else datetime(2024, 1, 1) + timedelta(hours=hour) for hour in hours.values()]
    load(db, {"id": [int(name[1:]) for name in hours], "at": times}, "orders", **UPSERT)


def ids(db):
    return [row[0] for row in rows_of(db)]


def test_each_run_reads_what_is_new_the_overlap_and_the_nulls(db):
    def rows_read(*more):
        return run(new_rows(db, "at") >> into(db, **UPSERT), *more)["new"].rows_out

    change(db, n1=0, n2=5, n3=None)
    assert rows_read() == 3
    change(db, n4=4, n5=3.9, n6=9)
    with pytest.raises(ComponentFailed, match="on purpose"):
        rows_read(Rows(lambda: time.sleep(0.2), fail) >> MemoryDestination())
    assert (rows_read(), ids(db)) == (4, [1, 2, 3, 4, 6])
    db.run("DELETE FROM orders WHERE id IN (3, 6)")
    assert (rows_read(), rows_read()) == (0, 0)
    change(db, n7=8.5, n8=24 * 365 * 900)
    assert rows_read() == 2
    change(db, n9=7.9, n10=8)
    assert (rows_read(), ids(db)[-3:]) == (3, [7, 8, 10])


def test_a_cleared_run_reads_again_from_its_own_start(db):
    def load_as(attempt):
        read = run(new_rows(db, "id") >> into(db, **UPSERT), environment=attempt)["new"].rows_out
        attempt.succeed()
        return read

    days = [Task(str(number)) for number in range(3)]
    for number, task in enumerate(days):
        change(db, **{f"n{2 * number + n}": 0 for n in (1, 2)})
        load_as(task.retry())
    assert (load_as(days[1].clear()), load_as(days[1].clear()), load_as(Task("next").retry())) == (5, 5, 1)


def test_an_append_gets_each_row_once_through_retries_and_clears(db, tmp_path):
    def flow():
        source = new_rows(db, "id", sql="SELECT id FROM orders", start=2)
        source >> [into(db, create=True), CsvDestination(tmp_path / "new.csv")]
        return source

    change(db, n1=0, n2=0)
    task = Task()
    run(flow(), environment=task.retry())
    change(db, n3=0)
    run(flow(), environment=(retry := task.retry()))
    assert (ids(db), (tmp_path / "new.csv").read_text()) == ([2], "id\n2\n")
    retry.succeed()
    run(flow(), environment=task.clear())
    run(flow(), environment=Task("next").retry())
    assert ids(db) == [2, 3]


def test_an_append_rejects_a_null(sqlite):
    load(sqlite, {"n": [1, None]}, "orders", create=True)
    with pytest.raises(ComponentFailed, match="no run could tell whether the row is new"):
        run(new_rows(sqlite, "n") >> into(sqlite, create=True))


def test_runs_that_overlap_take_turns(db):
    change(db, n1=0, n2=0)
    db.run("CREATE TABLE t (id INT)")
    reading = threading.Event()

    def flow(**options):
        return Dataflow(new_rows(db, "id", sql="SELECT id FROM orders") >> into(db, **options))

    started = flow(on_completion=lambda: (reading.set(), time.sleep(0.3))).start()
    reading.wait()
    flow().run()
    started.result(timeout=60)
    assert ids(db) == [1, 2]


def test_it_is_kept_where_the_rows_go(postgres, sqlite):
    postgres.run("CREATE TABLE orders (id INT, at timestamptz)", "INSERT INTO orders VALUES (1, '2024-01-01 00:00+09')")
    for expected in (1, 1):
        assert run(new_rows(postgres, "at", sqlite, overlap="0s") >> into(sqlite, **UPSERT))["new"].rows_out == expected
    postgres.run("UPDATE orders SET at = at - interval '1 us'")
    assert run(new_rows(postgres, "at", sqlite, overlap="0s") >> into(sqlite, **UPSERT))["new"].rows_out == 0
    sqlite.run("DROP TABLE t")
    assert run(new_rows(postgres, "at", sqlite) >> into(sqlite, **UPSERT))["new"].rows_out == 1


def test_another_source_does_not_take_over_a_watermark_unasked(sqlite):
    change(sqlite, n1=0, n2=0)
    run(new_rows(sqlite, "id", sql="SELECT * FROM orders WHERE id = 2") >> into(sqlite, create=True))
    with pytest.raises(ComponentFailed, match="set by another source"):
        run(new_rows(sqlite, "id") >> into(sqlite))
    run(new_rows(sqlite, "id", name="id") >> into(sqlite))
    run(new_rows(sqlite, "id", sql="SELECT * FROM orders WHERE id = 1", name="odd") >> into(sqlite))
    with pytest.raises(ComponentFailed, match="not all had the same rows"):
        run(new_rows(sqlite, "id", name="id") >> [into(sqlite), into(sqlite, "added", create=True)])
    assert ids(sqlite) == [1, 2]


@pytest.mark.parametrize(
    ("column", "overlap", "options", "message"),
    [
        ("at", None, {}, "ascending whole number"),
        ("id", 5, {}, "no overlap="),
        ("id", "1h", UPSERT, "whole number with a count"),
        ("id", None, {"mode": "replace"}, "take all others for gone"),
        ("id", None, UPSERT | {"missing": "delete"}, "take all others for gone"),
        ("id", None, UPSERT | {"publish": "early"}, "commits with the rows"),
    ],
)
def test_a_load_that_a_watermark_would_spoil_is_refused(sqlite, column, overlap, options, message):
    change(sqlite, n1=0)
    with pytest.raises(InvalidFlow, match=message):
        run(new_rows(sqlite, column, overlap=overlap) >> into(sqlite, **options))


def test_it_does_not_move_past_rows_that_a_limit_left(sqlite):
    change(sqlite, n1=0, n2=0)
    with pytest.raises(InvalidFlow, match="rows that limit drops"):
        run(new_rows(sqlite, "id") >> Limit(1) >> into(sqlite, **UPSERT))


def test_a_preview_neither_moves_it_nor_adds_members(sqlite):
    change(sqlite, n1=0)
    sqlite.run("CREATE TABLE d (k INTEGER PRIMARY KEY, id INT)")
    lookup = DbLookup(conn_id=sqlite.conn_id, table="d", on="id", insert_missing={})
    flow = Dataflow(new_rows(sqlite, "id") >> lookup >> into(sqlite, create=True))
    assert flow.preview()["db_lookup"]["k"].to_list() == [1]
    assert not rows_of(sqlite, "d")
    assert flow.run()["new"].rows_out == 1


def test_cleaning_spares_it(sqlite):
    for number in (1, 2):
        change(sqlite, **{f"n{number}": 0})
        run(new_rows(sqlite, "id") >> into(sqlite, create=True))
    for ledger in ledgers.ledgers(sqlite.conn_id):
        assert ledgers.remove_expired(ledger, datetime.now(UTC) + timedelta(1), dry_run=False) == 1
    run(new_rows(sqlite, "id") >> into(sqlite))
    assert (ids(sqlite), len(rows_of(sqlite, "airflow_dataflow_loads"))) == ([1, 2], 1)


def test_a_time_some_hours_ahead_does_not_move_it(sqlite):
    now = datetime.now(UTC).replace(tzinfo=None)
    for number, hours in enumerate([-3, 10, -1]):
        load(sqlite, {"id": [number], "at": [now + timedelta(hours=hours)]}, "orders", **UPSERT)
        run(new_rows(sqlite, "at") >> into(sqlite, **UPSERT))
    assert ids(sqlite) == [0, 1, 2]


def test_an_emptied_table_is_upserted_afresh_and_not_appended_to_unasked(sqlite):
    change(sqlite, n1=0, n2=5)
    for _ in range(2):
        run(new_rows(sqlite, "at") >> into(sqlite, **UPSERT))
        assert ids(sqlite) == [1, 2]
        sqlite.run("DELETE FROM t")
    run(new_rows(sqlite, "id") >> into(sqlite))
    sqlite.run("DELETE FROM t")
    change(sqlite, n3=6)
    with pytest.raises(ComponentFailed, match="has been emptied"):
        run(new_rows(sqlite, "id") >> into(sqlite))
    run(new_rows(sqlite, "id", name="id") >> into(sqlite))
    assert ids(sqlite) == [3]


def test_a_sum_of_the_new_rows_does_not_overwrite_the_whole(sqlite):
    change(sqlite, n1=0)
    with pytest.raises(InvalidFlow, match="sum up only the new rows"):
        run(new_rows(sqlite, "at") >> Aggregate({"n": pl.len()}, by="id") >> into(sqlite, **UPSERT))
