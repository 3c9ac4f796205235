"""What is particular to S3, and to connecting to any store."""

import sys

import polars as pl
import pytest

from airflow_dataflow_provider import (
    ComponentFailed,
    Dataflow,
    DerivedColumn,
    InvalidFlow,
    JsonDestination,
    JsonSource,
    MemorySource,
    ParquetDestination,
)
from tests.attempts import Task
from tests.files.helpers import Lineage, read, write
from tests.files.test_storage import ROWS

pytestmark = pytest.mark.xdist_group("s3")


@pytest.fixture
def bucket(s3):
    return s3.new_bucket()


def test_globs_see_new_objects_and_lineage_has_no_connection(s3, bucket):
    from airflow.sdk import ObjectStoragePath

    pattern = ObjectStoragePath(f"s3://{bucket}/[in]/**/*.json", conn_id=s3.conn_id)
    for count, key in enumerate(["[in]/a.json", "[in]/x/b.json"], 1):
        for each in (key, "[in]/.tmp/c.json", "i/d.json"):
            s3.client.put_object(Bucket=bucket, Key=each, Body=b'{"a": 1}')
        assert read(JsonSource(pattern)).height == count
    lineage = Lineage()
    flow = Dataflow(JsonSource(pattern) >> JsonDestination(f"s3://{s3.conn_id}@{bucket}/out"))
    flow.start(environment=lineage).result()
    root = f"s3://{bucket}"
    assert lineage.assets == [(f"{root}/[in]/a.json", False), (f"{root}/[in]/x/b.json", False), (f"{root}/out", True)]


def test_the_retry_removes_what_a_killed_run_left(s3, bucket):
    url, staged = f"s3://{bucket}/d/t.jsonl", []
    write(ROWS, JsonDestination(url, conn_id=s3.conn_id, on_completion=lambda: staged.extend(s3.keys(bucket))))
    s3.client.put_object(Bucket=bucket, Key=staged[0], Body=b'{"id": 9}')
    s3.client.create_multipart_upload(Bucket=bucket, Key=staged[0])
    assert read(JsonSource(f"s3://{bucket}/d/*", conn_id=s3.conn_id)).equals(ROWS)
    write(ROWS, JsonDestination(url, conn_id=s3.conn_id))
    assert s3.keys(bucket) == ["d/t.jsonl"]
    assert not s3.client.list_multipart_uploads(Bucket=bucket).get("Uploads")


def test_faults_are_named_before_anything_is_published(s3, bucket, tmp_path):
    source = MemorySource(ROWS)
    source >> [JsonDestination("local.jsonl"), ParquetDestination("s3://no-such-bucket/t", conn_id=s3.conn_id)]
    with pytest.raises(ComponentFailed, match="bucket"):
        Dataflow(source).run()
    assert not list(tmp_path.iterdir())
    with pytest.raises(ComponentFailed, match=f"s3://{bucket}/gone does not exist"):
        read(JsonSource(f"s3://{bucket}/gone", conn_id=s3.conn_id))
    with pytest.raises(ComponentFailed, match="misspelt"):
        read(JsonSource(f"s3://{bucket}/t", conn_id="misspelt"))


def test_a_password_in_a_url_is_refused_and_not_repeated(s3):
    with pytest.raises(InvalidFlow, match="conn_id=") as refusal:
        read(JsonSource("s3://key:se/cret@bucket/t"))
    assert "cret" not in str(refusal.value)


def test_a_missing_extra_is_named(s3, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.setenv("AIRFLOW_CONN_UNUSED_S3", s3.env[f"AIRFLOW_CONN_{s3.conn_id.upper()}"])
    with pytest.raises(ComponentFailed, match=r"pip install .*\[s3\]"):
        read(JsonSource("s3://bucket/t", conn_id="unused_s3"))
    monkeypatch.setattr("airflow.sdk.io.has_fs", lambda scheme: False)
    with pytest.raises(ComponentFailed, match=r"pip install .*\[gcs\]"):
        read(JsonSource("gs://bucket/t"))


def test_a_rewrite_is_done_once_however_its_task_end(s3, bucket, mocker):
    url, task = f"s3://{s3.conn_id}@{bucket}/n.jsonl", Task()
    write([{"n": 1}], JsonDestination(url))
    flow = Dataflow(JsonSource(url) >> DerivedColumn({"n": pl.col("n") * 2}) >> JsonDestination(url))
    refusing = mocker.patch(
        "airflow_dataflow_provider.connectors.files.storage.staging._StoredObject.publish", side_effect=OSError
    )
    with pytest.raises(ComponentFailed):
        flow.start(environment=task.retry()).result()
    mocker.stop(refusing)
    for _ in range(2):
        attempt = task.retry()
        flow.start(environment=attempt).result()
        assert read(JsonSource(url)).rows() == [(2,)]
    attempt.succeed()
    assert s3.keys(bucket) == ["n.jsonl"]
