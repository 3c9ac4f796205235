import polars as pl

from tests.support.airflow import side_by_side
from tests.support.databases import Sqlite


@side_by_side
def test_killed_tries_and_a_clear_load_once_and_a_success_runs_afresh(airflow, folder):
    db = Sqlite(folder / "live.db")
    db.run("CREATE TABLE orders (id INT)", "INSERT INTO orders VALUES (1), (2), (3)")
    db.run("CREATE TABLE loaded (id INT CHECK (id < 3), note TEXT)")
    airflow.add_connection("load_once", "sqlite", host=str(db.path))

    run = airflow.trigger("database_load_once", {"folder": str(folder)})
    assert run.wait() == "failed"
    assert db.run("SELECT * FROM loaded") == [(2, run.run_id)]

    run.clear("load").succeeds()
    assert db.run("SELECT * FROM loaded") == [(2, run.run_id)]
    assert pl.read_parquet(folder / "rejects.parquet")["id"].to_list() == [3]

    run.clear("load").succeeds()
    assert db.run("SELECT * FROM loaded") == [(2, run.run_id)] * 2
