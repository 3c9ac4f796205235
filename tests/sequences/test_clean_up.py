import json
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from airflow_dataflow_provider import Dataflow, MemorySource, StageOutput
from airflow_dataflow_provider.orchestration.sequences.stage_output import Target
from airflow_dataflow_provider.orchestration.sequences.staging import LONG_AGO, Staging

LAST_YEAR = datetime.now(UTC) - timedelta(days=365)
WEEK = timedelta(days=7)


def write(staging, run_id, finished=None, retention=timedelta(0), **changes):
    """Write a hand-off and return its run's folder. With `finished`, each run's end, clean up first."""
    staging = replace(staging, run_id=run_id, **changes)
    clean_up = finished and (lambda context: staging.remove_expired(retention, finished.__getitem__, context))
    target = Target(staging, staging.new_address("read"), None, clean_up)
    Dataflow(MemorySource([{"n": 1}]) >> StageOutput().writing(target)).run()
    return target.address.rpartition("/")[0]


@pytest.fixture
def staging(tmp_path):
    return Staging(tmp_path, None, "https://airflow.example", "dag", "s", "", LAST_YEAR)


def test_only_runs_that_finished_long_enough_ago_are_removed(staging, tmp_path):
    finished = {"old": LAST_YEAR, "deleted": LONG_AGO, "unfinished": None, "just finished": datetime.now(UTC)}
    folders = {run_id: tmp_path / write(staging, run_id) for run_id in finished}
    for run_id, folder in folders.items():
        (folder / "run.json").write_text(json.dumps({"run_id": run_id, "written": LAST_YEAR.isoformat()}))
    folders["just written"] = tmp_path / write(staging, "just written")
    write(staging, "now", finished | {"just written": LONG_AGO}, WEEK)
    kept = {run_id for run_id, folder in folders.items() if folder.exists()}
    assert kept == {"unfinished", "just finished", "just written"}


def test_what_is_not_ours_stays(staging, tmp_path):
    others = [
        tmp_path / write(staging, "old", **change)
        for change in ({"installation": "https://other.example"}, {"dag_id": "other"}, {"sequence": "other"})
    ]
    ours = tmp_path / write(staging, "old")
    others.append(shutil.copytree(ours, ours.with_name("a copy")))
    others.append(shutil.copytree(ours, ours.with_name(f"20200101T000000-{'0' * 20}")))
    (ours / "link").symlink_to(others[1])
    unmarked = ours.with_name(f"20200101T000000-{'1' * 20}")
    unmarked.mkdir()
    write(staging, "now", {"old": LAST_YEAR, "now": None})
    assert not ours.exists()
    assert unmarked.exists()
    assert all(list(folder.glob("*/manifest.json")) for folder in others)


def test_a_run_that_cannot_be_looked_up_stays_and_fails_nothing(staging, tmp_path):
    folder = tmp_path / write(staging, "unknown")
    write(staging, "now", {"now": None})
    assert folder.exists()


def test_in_an_object_store(staging, s3):
    bucket = s3.new_bucket()
    staging = replace(staging, path=f"s3://{bucket}/st[a]ging", conn_id=s3.conn_id)
    s3.client.put_object(Bucket=bucket, Key="st[a]ging/theirs", Body=b"")
    old, unfinished = write(staging, "old"), write(staging, "unfinished")
    write(staging, "now", {"old": LAST_YEAR, "unfinished": None, "now": None})
    keys = " ".join(s3.keys(bucket))
    assert old not in keys
    assert unfinished in keys
    assert "theirs" in keys
