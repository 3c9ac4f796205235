"""Faults that need their moment, each brought about on purpose."""

import threading
import time

import pytest

from airflow_dataflow_provider import ComponentFailed, Dataflow, DbSource, FlowCancelled, VoidDestination
from airflow_dataflow_provider.engine.runtime import run as engine_run
from tests.databases.flows import Rows, into, on_servers
from tests.engine.parts import Call, Recorded, eventually, explode, numbers
from tests.faults.process import open_files


class SlowToPrepare(Recorded):
    """As a large load or upload is."""

    def __init__(self, until):
        super().__init__(publish="always")
        self.until = until

    def note(self, step):
        super().note(step)
        if step == "prepare":
            self.until.wait(20)


def failing_beside(rejects):
    rows = numbers(2) >> rejects
    return Dataflow(
        rows, numbers(1) >> Call(lambda _: (eventually(lambda: rejects.steps), explode())) >> VoidDestination()
    )


def test_rejects_are_published_after_a_failure_however_long_that_takes(monkeypatch):
    monkeypatch.setattr(engine_run, "GRACE_AFTER_FAILURE", 0.05)
    rejects = SlowToPrepare(threading.Event())
    run = failing_beside(rejects).start()
    eventually(lambda: run.error)
    time.sleep(0.5)
    rejects.until.set()
    with pytest.raises(ComponentFailed, match="boom"):
        run.result(20)
    assert rejects.steps[-1] == "publish"


def test_a_cancel_ends_the_wait_for_such_rejects(monkeypatch):
    monkeypatch.setattr(engine_run, "GRACE_AFTER_CANCEL", 0.05)
    rejects = SlowToPrepare(threading.Event())
    run = failing_beside(rejects).start()
    eventually(lambda: run.error)
    run.cancel()
    assert run.wait(10)
    rejects.until.set()
    assert "publish" not in rejects.steps


def test_a_failed_statement_does_not_keep_the_sqlite_file_open(sqlite, tmp_path):
    sqlite.run(
        "CREATE TABLE p (n INT PRIMARY KEY)", "CREATE TABLE t (n INT REFERENCES p DEFERRABLE INITIALLY DEFERRED)"
    )
    with pytest.raises(ComponentFailed, match="FOREIGN KEY") as kept:
        Dataflow(Rows({"n": [1]}) >> into(sqlite)).run()
    assert open_files(tmp_path) == [], kept


@on_servers
def test_a_cancel_after_a_restart_ends_no_other_session(mariadb):
    """The new server numbers its sessions from the start again."""
    mariadb.stop()
    mariadb.start()
    seen, restarted = [], threading.Event()
    source = DbSource(conn_id="mariadb", sql="SELECT CONNECTION_ID() AS id, repeat('x', 1000) FROM seq_1_to_1000000")
    held = Call(lambda batch: (seen.append(batch["id"][0]), restarted.wait(60)))
    run = Dataflow(source >> held >> VoidDestination()).start()
    eventually(lambda: seen)
    mariadb.stop()
    mariadb.start()
    while (other := mariadb.connect()).connection_id < seen[0]:
        other.close()
    assert other.connection_id == seen[0]
    run.cancel()
    restarted.set()
    with pytest.raises(FlowCancelled):
        run.result(20)
    assert other.is_connected()
    other.close()
