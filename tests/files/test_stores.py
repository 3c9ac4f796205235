"""What holds in every store, then what is particular to Azure and SFTP."""

import io
import os
import random
from types import SimpleNamespace

import polars as pl
import pytest

from airflow_dataflow_provider import (
    ComponentFailed,
    CsvDestination,
    CsvSource,
    Dataflow,
    InvalidFlow,
    JsonDestination,
    JsonSource,
    ParquetDestination,
    ParquetSource,
)
from airflow_dataflow_provider.connectors.files.parquet import reader, scans
from airflow_dataflow_provider.connectors.files.storage import azure, locate
from airflow_dataflow_provider.connectors.files.storage.globs import list_files
from airflow_dataflow_provider.connectors.files.storage.versions import find_version
from tests.files.helpers import Lineage, read, write
from tests.files.test_changes import meddled
from tests.files.test_storage import FORMATS, ROWS

pytestmark = pytest.mark.xdist_group("s3")


def at(folder, kind, name, **options):
    return kind(f"{folder.url}/{name}", conn_id=folder.conn_id, **options)


@FORMATS
def test_a_file_is_written_replaced_and_read(store, name, source, destination):
    name = f"new/a [1] é/{name}"
    for rows in (ROWS[:1], ROWS):
        write(rows, at(store, destination, name))
        assert store.names() == [name]
        assert read(at(store, source, name)).equals(rows)


def test_a_file_of_many_blocks(store):
    rows = pl.DataFrame({"id": range(10_000)}).with_columns(text=pl.format("x{}", "id").str.pad_end(1000, "-"))
    write(rows, at(store, CsvDestination, "t.csv"))
    assert pl.read_csv(store.get("t.csv")).equals(rows)
    assert read(at(store, CsvSource, "t.csv")).equals(rows)


@pytest.mark.parametrize("kind", ["s3", "gcs", "sftp"])
def test_a_name_with_a_hash_or_a_question_mark(request, kind):
    folder = request.getfixturevalue(f"{kind}_folder")
    write(ROWS, at(folder, ParquetDestination, "a #1?/b#2"))
    assert folder.names() == ["a #1?/b#2"]
    for path in ("a #1?/b#2", "a*/*"):
        assert read(at(folder, ParquetSource, path)).equals(ROWS)


def test_a_failed_run_leaves_the_old_file_and_nothing_else(store):
    store.put("t", b"old")
    for rows, options in ((ROWS, {"on_completion": lambda: 1 / 0}), ([{"a": float("nan")}], {})):
        with pytest.raises(ComponentFailed, match=r"ZeroDivision|NaN"):
            write(rows, at(store, JsonDestination, "t", **options))
        assert (store.names(), store.get("t")) == (["t"], b"old")


def test_what_a_killed_run_left_is_never_read_and_goes_with_the_retry(store):
    staged = []
    write(ROWS, at(store, JsonDestination, "d/t", on_completion=lambda: staged.extend(store.names())))
    store.put(staged[0], b'{"id": 9}')
    assert read(at(store, JsonSource, "d/*")).equals(ROWS)
    write(ROWS, at(store, JsonDestination, "d/t"))
    assert store.names() == ["d/t"]


def test_a_glob_leaves_out_the_output_and_lineage_has_the_urls(store):
    for name in ("a.csv", "sub/b.csv", ".hidden/c.csv"):
        store.put(name, b"id\n1\n")
    for _ in range(2):
        lineage = Lineage()
        flow = Dataflow(at(store, CsvSource, "**/*.csv") >> at(store, CsvDestination, "all.csv"))
        flow.start(environment=lineage).result()
        assert store.get("all.csv") == b"id\n1\n1\n"
        assert [uri for uri, _ in lineage.assets] == [f"{store.url}/{name}.csv" for name in ("a", "sub/b", "all")]


@pytest.mark.parametrize(
    ("path", "message"), [("gone", "gone does not exist"), ("*.xml", "no file matches"), ("d", "is a folder")]
)
def test_finding_no_file_is_an_error(store, path, message):
    store.put("d/t", b"{}")
    with pytest.raises(ComponentFailed, match=message):
        read(at(store, JsonSource, path))


@pytest.mark.parametrize("path", ["t.csv", "*.csv"])
def test_a_file_that_changes_while_it_is_read_fails_the_run(store, path):
    store.put("t.csv", b"id\n1\n")
    with pytest.raises(ComponentFailed, match=r"t\.csv was changed"):
        read(at(store, meddled(CsvSource, lambda: store.put("t.csv", b"id\n22\n")), path))


def test_a_version_is_the_same_from_a_listing_and_after_a_read(store):
    store.put("t", b"a")
    if store.url.startswith("sftp"):  # Its times are whole seconds. Reading sets an old access time anew.
        os.utime(f"{store.path}/t", (1, 1))
    root = locate(store.url, store.conn_id, SimpleNamespace(call=lambda call: call()))
    before = find_version(root / "t")
    store.get("t")
    assert list_files(root / "*") == {root / "t": before} and find_version(root / "t") == before
    store.put("t", b"b")
    assert find_version(root / "t") != before


def test_a_large_parquet_file_is_fetched_in_parts_and_by_column(store, monkeypatch):
    monkeypatch.setattr(reader, "_WHOLE_FILE_BYTES", 0)
    monkeypatch.setattr(scans, "_WINDOW_BYTES", 1000)
    noise = random.Random(1).randbytes
    rows = pl.DataFrame({"id": pl.Series(range(500), dtype=pl.Int128), "blob": [noise(4000) for _ in range(500)]})
    rows = rows.with_columns(inner=pl.struct(a=pl.concat_list(pl.col("id").cast(pl.Int32))))
    rows.write_parquet(stored := io.BytesIO(), row_group_size=100)
    store.put("t", stored.getvalue())
    assert read(at(store, ParquetSource, "t")).equals(rows)

    fetched, copy = [], scans._copy
    monkeypatch.setattr(scans, "_copy", lambda *args: (fetched.append(args[3] - args[2]), copy(*args)))
    source = at(store, ParquetSource, "t", columns=["inner"], filter=pl.col("id") % 7 == 0)
    assert read(source).equals(rows.gather_every(7).select("inner"))
    assert 0 < sum(fetched) < 50_000


def test_pyarrow_reads_from_a_store_too(store, monkeypatch):
    from tests.files.test_parquet_dialects import FAR, write_int96, write_long_decimal

    monkeypatch.setattr(reader, "_WHOLE_FILE_BYTES", 0)
    for make in (write_long_decimal, lambda path: write_int96(path, {"at": FAR})):
        make("t")
        with open("t", "rb") as file:
            store.put("t", file.read())
        assert read(at(store, ParquetSource, "t")).equals(read(ParquetSource("t")))


def test_azure_takes_airflows_url_too_and_refuses_what_it_would_misplace(azure_folder):
    conn_id, container = azure_folder.conn_id, azure_folder.path
    write(ROWS, JsonDestination(f"abfs://{conn_id}@{container}/t"))
    assert read(at(azure_folder, JsonSource, "t")).equals(ROWS)
    with pytest.raises(InvalidFlow, match="is to the account 'testaccount'"):
        write(ROWS, JsonDestination(f"abfss://{container}@other.dfs.core.windows.net/u", conn_id=conn_id))
    with pytest.raises(InvalidFlow, match="conn_id="):
        read(JsonSource(f"{azure_folder.url}/t"))
    with pytest.raises(ComponentFailed, match="has a #"):
        write(ROWS[:1], at(azure_folder, JsonDestination, "t#1"))
    assert azure_folder.names() == ["t"]


@pytest.mark.parametrize("end", ["success", "failed", "pending"])
def test_azure_keeps_the_staged_blob_until_its_copy_has_ended(azure_folder, monkeypatch, end):
    """The emulator copies at once, so its answers are made to say otherwise."""
    from azure.storage.blob.aio import BlobClient

    statuses, get_properties = ["pending", "pending", end], BlobClient.get_blob_properties
    staged, was_there = [], []

    async def slow(blob, **options):
        properties = await get_properties(blob, **options)
        if properties.copy.status:
            properties.copy.status = statuses.pop(0) if statuses else end
            container = azure_folder.fs.service_client.get_container_client(azure_folder.path)
            was_there.append(await container.get_blob_client(staged[0]).exists())
        return properties

    monkeypatch.setattr(BlobClient, "get_blob_properties", slow)
    monkeypatch.setattr(azure, "_POLL_SECONDS", 0)
    if end == "pending":
        monkeypatch.setattr(azure, "_STALL_SECONDS", 0.1)
    destination = at(azure_folder, JsonDestination, "t", on_completion=lambda: staged.extend(azure_folder.names()))
    if end == "success":
        write(ROWS, destination)
        assert was_there == [True] * 3
    else:
        with pytest.raises(ComponentFailed, match=f"its status is {end}"):
            write(ROWS, destination)


def test_sftp_replaces_a_file_on_a_server_that_cannot_rename_over_one(basic_sftp_folder, mocker):
    from asyncssh import SFTPClient

    renames = mocker.spy(SFTPClient, "rename")
    for rows in (ROWS[:1], ROWS):
        write(rows, at(basic_sftp_folder, JsonDestination, "t"))
        assert basic_sftp_folder.names() == ["t"]
        assert pl.read_ndjson(basic_sftp_folder.get("t")).height == rows.height
    assert renames.call_count == 3


def test_sftp_follows_links_and_checks_the_server_and_the_target(sftp_folder):
    conn_id, path = sftp_folder.conn_id, sftp_folder.path
    sftp_folder.put("d/t", b'{"a": 1}')
    os.symlink("d/t", f"{path}/link@1")
    for url in (f"sftp://{conn_id}@{path}/l*", f"sftp://{conn_id}@127.0.0.1{path}/link@1"):
        assert read(JsonSource(url)).height == 1
    assert read(at(sftp_folder, JsonSource, "link@1")).height == 1
    with pytest.raises(InvalidFlow, match="names the server upload"):
        read(JsonSource("sftp://upload/t", conn_id=conn_id))
    with pytest.raises(InvalidFlow, match="conn_id="):
        read(JsonSource(f"{sftp_folder.url}/d/t"))
    with pytest.raises(ComponentFailed, match="is a folder"):
        write(ROWS, at(sftp_folder, JsonDestination, "d"))
