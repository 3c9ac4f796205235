import random

import polars as pl
import pytest

from airflow_dataflow_provider import ComponentFailed
from tests.databases.flows import Rows, into, load, on_other_servers, rows_of, run
from tests.databases.test_defaults import changes

pytestmark = on_other_servers

FEED = {"mode": "upsert", "keys": "id", "sequence": "seq", "delete_when": pl.col("op") == "D"}
TABLE = "CREATE TABLE t (id INT PRIMARY KEY, seq INT, n INT NOT NULL CHECK (n >= 0))"


def feed(*rows):
    return pl.DataFrame(list(rows), {"id": int, "seq": int, "n": int, "op": str}, orient="row")


def test_the_highest_sequence_wins_and_an_old_feed_changes_nothing(db):
    db.run(TABLE)
    first = feed((1, 2, 20, "U"), (1, 1, 10, "I"), (2, 3, 30, "I"), (3, 4, 40, "I"))
    second = feed((2, 5, None, "D"), (1, 2, 99, "U"), (3, 6, 60, "U"), (4, 8, None, "D"), (4, 7, 70, "I"))
    assert changes(db, first, **FEED) == (3, 0, 0, 1)
    assert changes(db, second, **FEED) == (0, 1, 1, 3)
    for again in (first, second):
        assert changes(db, again, **FEED) == (0, 0, 0, len(again))
    assert rows_of(db) == [(1, 2, 20), (3, 6, 60)]


def test_a_change_that_has_no_clear_place_is_rejected(db):
    db.run(TABLE)
    ties = (1, 2, 1, "U"), (1, 2, 2, "U"), (2, 2, 1, "U"), (2, 2, 1, "D")
    rows = feed(*ties, (3, None, 1, "U"), (4, 1, 1, None), (5, 1, 1, "U"), (5, 1, 1, "U"), (1, 1, 7, "I"))
    assert sorted(load(db, rows, **FEED)["_error_record"]) == [1, 2, 3, 4, 5, 6]
    assert rows_of(db) == [(1, 1, 7), (5, 1, 1)]


def test_a_table_that_is_made_anew_has_no_tombstones(db):
    for rows in (feed((1, 9, 0, "D")), feed((1, 1, 1, "I"))):
        db.run("DROP TABLE IF EXISTS t")
        load(db, rows, create=True, **FEED)
    assert rows_of(db) == [(1, 1, 1, "I")]


def test_a_parent_goes_with_the_feed_that_deletes_its_children(db):
    db.run(TABLE, "CREATE TABLE child (id INT PRIMARY KEY, seq INT, n INT, FOREIGN KEY (n) REFERENCES t (id))")
    db.run("INSERT INTO t VALUES (1, 0, 0)", "INSERT INTO child VALUES (1, 0, 1)")
    with pytest.raises(ComponentFailed, match="still refer"):
        load(db, feed((1, 1, None, "D")), **FEED)
    run(Rows(feed((1, 1, None, "D"))) >> [into(db, **FEED), into(db, "child", **FEED)])
    assert rows_of(db) == rows_of(db, "child") == []


def test_feeds_in_any_order_and_replayed_match_a_model(db):
    db.run(TABLE)
    choose, latest, feeds = random.Random(1), {}, []
    sequences = choose.sample(range(999), 120)
    for _ in range(12):
        rows = [
            (choose.randrange(12), sequences.pop(), choose.randrange(-1, 6), choose.choice("IUUD")) for _ in range(10)
        ]
        feeds.append(rows)
        for played in (rows, choose.choice(feeds)):
            load(db, feed(*played), batch_rows=choose.choice([3, None]), **FEED)
        for row in rows:
            if (row[3] == "D" or row[2] >= 0) and row[1] > latest.get(row[0], (0, -1))[1]:
                latest[row[0]] = row
        assert rows_of(db) == sorted(row[:3] for row in latest.values() if row[3] != "D")


def test_text_is_no_sequence(db):
    with pytest.raises(ComponentFailed, match="'seq' is text"):
        load(db, {"id": [1, 1], "seq": ["9", "10"], "op": "U"}, create=True, **FEED)


def test_a_log_position_is_ordered_as_postgres_orders_it(postgres):
    postgres.run("CREATE TABLE t (id INT PRIMARY KEY, seq pg_lsn, n INT)")
    for rows in [{"seq": ["0/1000010", "0/FFFFF0"], "n": [2, 1]}, {"seq": ["0/FFFFF1"], "n": [3]}]:
        load(postgres, pl.DataFrame(rows).with_columns(id=1, op=pl.lit("U")), **FEED)
    assert postgres.run("SELECT n FROM t") == [(2,)]
