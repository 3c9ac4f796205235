import errno
import gzip
import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

import polars as pl
import pytest

from airflow_dataflow_provider import (
    ComponentFailed,
    CsvDestination,
    CsvSource,
    Dataflow,
    DerivedColumn,
    ExcelDestination,
    ExcelSource,
    Filter,
    InvalidFlow,
    JsonDestination,
    JsonSource,
    MemorySource,
    ParquetDestination,
    ParquetSource,
    Source,
)
from tests.attempts import Task
from tests.files.helpers import AWKWARD_NAMES, Lineage, read, write

ROWS = pl.DataFrame({"id": [1, 2, 3], "note": ["", None, "x"]})
FORMATS = pytest.mark.parametrize(
    ("name", "source", "destination"),
    [
        ("t.parquet", ParquetSource, ParquetDestination),
        ("t.parquet.gz", ParquetSource, ParquetDestination),
        ("t.jsonl", JsonSource, JsonDestination),
        ("t.json.gz", JsonSource, JsonDestination),
        ("t.xlsx", ExcelSource, ExcelDestination),
    ],
)


class Interrupted(Source):
    """Gives rows, and calls `then` once a staged file has appeared."""

    def __init__(self, then):
        super().__init__()
        self.then = then

    def read(self, context):
        yield ROWS
        while not any(name.startswith(".") for name in os.listdir()):
            context.sleep(0.001)
        self.then()


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f'{{"name": "{name}"}}')


def names(pattern):
    return read(JsonSource(pattern))["name"].to_list()


@FORMATS
def test_empty_text_and_null_survive_a_round_trip(name, source, destination):
    write(ROWS, destination(Path("new/folder", name)), batch_rows=2)
    assert read(source(Path("new/folder", name))).equals(ROWS)


@FORMATS
def test_names_are_never_patterns(name, source, destination):
    rows = pl.DataFrame([pl.Series(each, [place + 0.5, None, 1.0]) for place, each in enumerate(AWKWARD_NAMES)])
    rows = rows.hstack([pl.Series("id", [1, 2, 3])])
    write(rows, destination(name))
    assert read(source(name)).to_dicts() == rows.to_dicts()
    chosen = read(source(name, columns=["^a.*$", "*"], schema={"*": pl.Decimal(9, 1), "^a.*$": pl.String}))
    assert chosen.row(0, named=True) == {"^a.*$": "1.5", "*": 0.5}


@FORMATS
def test_no_rows_still_write_the_file(name, source, destination):
    write(ROWS.clear(), destination(name))
    assert read(source(name, schema=ROWS.schema)).schema == ROWS.schema
    write([], destination(f"no_columns_{name}"))
    assert sorted(os.listdir()) == [f"no_columns_{name}", name]


@FORMATS
def test_a_failed_run_leaves_the_old_file_and_nothing_else(name, source, destination):
    Path(name).write_text("old")
    with pytest.raises(ComponentFailed, match="ZeroDivision"):
        Dataflow(Interrupted(lambda: 1 / 0) >> destination(name)).run()
    assert (os.listdir(), Path(name).read_text()) == ([name], "old")


@FORMATS
def test_a_flow_replaces_the_file_that_it_reads(name, source, destination):
    write(ROWS, destination(name))
    Dataflow(source(name) >> Filter(pl.col("id") > 1) >> destination(name)).run()
    assert read(source(name)).equals(ROWS[1:])


def rewriting(*others):
    rows = CsvSource("n.csv") >> DerivedColumn({"n": pl.col("n") * 2})
    return Dataflow(rows >> [CsvDestination("./n.csv"), *others])


def test_the_retry_of_a_rewrite_does_not_work_on_its_own_result():
    Path("n.csv").write_text("n\n1\n")
    task = Task()
    for _ in range(2):
        rewriting().start(environment=(attempt := task.retry())).result()
    assert Path("n.csv").read_text() == "n\n2\n"
    attempt.succeed()
    assert os.listdir() == ["n.csv"]
    rewriting().start(environment=task.clear()).result()
    assert Path("n.csv").read_text() == "n\n4\n"


def test_the_retry_of_a_rewrite_that_was_never_published_does_it(mocker):
    Path("n.csv").write_text("n\n1\n")
    task, refusing = Task(), mocker.patch("os.replace", side_effect=PermissionError)
    with pytest.raises(ComponentFailed, match="PermissionError"):
        rewriting().start(environment=task.retry()).result()
    mocker.stop(refusing)
    rewriting().start(environment=task.retry()).result()
    assert Path("n.csv").read_text() == "n\n2\n"


def test_the_retry_of_a_rewrite_fails_where_it_cannot_be_right():
    Path("n.csv").write_text("n\n1\n")
    task = Task()
    rewriting(CsvDestination("copy.csv")).start(environment=task.retry()).result()
    with pytest.raises(ComponentFailed, match="csv_source now reads other files"):
        rewriting(CsvDestination("copy.csv")).start(environment=task.retry()).result()
    assert Path("copy.csv").read_text() == Path("n.csv").read_text() == "n\n2\n"
    Path("n.csv").write_text("n\n50\n")
    with pytest.raises(ComponentFailed, match="changed again"):
        rewriting().start(environment=task.retry()).result()


@FORMATS
def test_shares_hold_each_row_once_and_agree_on_types(name, source, destination):
    for part, value in enumerate([0.5, 1, 2]):
        write(pl.DataFrame({"value": [value]}), destination(f"{part}{name}"))
    shares = [read(source(f"*{name}").share(index, 4)) for index in range(4)]
    assert sorted(len(each) for each in shares) == [0, 1, 1, 1]
    assert {each["value"].dtype for each in shares} == {pl.Float64()}
    assert sorted(pl.concat(shares)["value"]) == [0.5, 1, 2]


def test_a_file_keeps_its_share_when_others_arrive():
    touch(*(f"part-{n}0.json" for n in range(1, 7)))
    before = read(JsonSource("*.json").share(0, 2))["name"].to_list()
    touch("a.json", "part-15.json")
    after = [name for name in read(JsonSource("*.json").share(0, 2))["name"] if name.endswith("0.json")]
    assert after == before and len(before) == 3


def test_globs_match_data_files_in_order():
    touch("d/b.json", "d/a.json", "d/.hidden.json", "d/~$a.json", "d/_SUCCESS", "d/sub.json/c.json")
    assert names("d/*") == names("d/?.json") == ["d/a.json", "d/b.json"]
    assert names("d/**/*.json") == ["d/a.json", "d/b.json", "d/sub.json/c.json"]
    assert names(["d/b.json", "d/*.json"]) == ["d/b.json", "d/a.json"]
    assert names(f"file://{os.getcwd()}/d/a.json") == ["d/a.json"]


def test_brackets_are_not_wildcards():
    touch("Invoices [final].json", "Invoices f.json", "[x]/1.json", "x/2.json", "what?.json", "whats.json")
    assert names("Invoices [final].json") == ["Invoices [final].json"]
    assert names("[x]/*.json") == ["[x]/1.json"]
    assert names("what?.json") == ["what?.json"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("*.csv", r"no file matches \*.csv"),
        ("gone.json", "gone.json does not exist"),
        (".", "is a folder"),
        ([], "empty"),
    ],
)
def test_finding_no_file_is_an_error(path, message):
    with pytest.raises(ComponentFailed, match=message):
        read(JsonSource(path))


@pytest.mark.parametrize(("cut", "message"), [(slice(-12), "truncated"), (slice(1, None), "not gzip")])
def test_broken_gzip_fails_the_run(cut, message):
    Path("t.jsonl.gz").write_bytes(gzip.compress(b'{"a": 1}\n' * 1000)[cut])
    with pytest.raises(ComponentFailed, match=f"t.jsonl.gz .*{message}"):
        read(JsonSource("t.jsonl.gz"))


def test_a_replaced_file_keeps_its_permissions_and_links():
    touch("real.jsonl")
    os.chmod("real.jsonl", 0o640)
    os.symlink("real.jsonl", "link.jsonl")
    write(ROWS, JsonDestination("link.jsonl"))
    write(ROWS, JsonDestination("new.jsonl"))
    touch("plain")
    assert os.path.islink("link.jsonl") and pl.read_ndjson("real.jsonl").equals(ROWS)
    assert stat.S_IMODE(os.stat("real.jsonl").st_mode) == 0o640
    assert os.stat("new.jsonl").st_mode == os.stat("plain").st_mode


@pytest.mark.parametrize("batch_rows", [1, 3])
def test_a_disk_fault_that_only_the_sync_reports_fails_the_run(monkeypatch, batch_rows):
    faults = [OSError(errno.EIO, "Input/output error")]

    def fsync(descriptor):
        if faults:
            raise faults.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(ComponentFailed, match="Input/output error"):
        write(ROWS, JsonDestination("t.jsonl"), batch_rows=batch_rows)
    assert os.listdir() == []


def test_a_folder_or_a_pipe_is_not_replaced():
    os.mkfifo("pipe")
    for path, message in (("pipe", "pipe, which"), (".", "is a folder"), ("new/", "is a folder")):
        with pytest.raises(ComponentFailed, match=message):
            write(ROWS, JsonDestination(path))


def test_two_destinations_cannot_write_one_file():
    source = MemorySource(ROWS)
    source >> [JsonDestination("t"), ParquetDestination(Path.cwd() / "t")]
    with pytest.raises(ComponentFailed, match=r"writes .*t too"):
        Dataflow(source).run()
    assert os.listdir() == []


def test_what_a_killed_run_leaves_is_never_read_and_goes_with_the_retry():
    script = (
        "import os, sys; from tests.files.test_storage import *\n"
        "def die(): print('airflow' in sys.modules, flush=True); os.kill(os.getpid(), 9)\n"
        "Dataflow(Interrupted(die) >> JsonDestination('t.jsonl')).run()"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    killed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (killed.returncode, killed.stdout, len(os.listdir())) == (-9, "False\n", 1)
    for pattern in ("*", ".*", "**"):
        with pytest.raises(ComponentFailed, match="no file matches"):
            read(JsonSource(pattern))
    write(ROWS, JsonDestination("t.jsonl"))
    assert os.listdir() == ["t.jsonl"]


def test_a_live_run_is_not_taken_for_a_killed_one():
    staged, go_on = threading.Event(), threading.Event()
    slow = Dataflow(Interrupted(lambda: (staged.set(), go_on.wait())) >> JsonDestination("t.jsonl")).start()
    staged.wait()
    write(ROWS[:1], JsonDestination("t.jsonl"))
    go_on.set()
    slow.result()
    assert pl.read_ndjson("t.jsonl").equals(ROWS)


def test_lineage_names_the_files_read_and_published(tmp_path):
    touch("a b.json", "c.json")
    lineage = Lineage()
    Dataflow(JsonSource("*.json") >> ParquetDestination("out.parquet")).start(environment=lineage).result()
    root = tmp_path.as_uri()
    assert lineage.assets == [(f"{root}/a%20b.json", False), (f"{root}/c.json", False), (f"{root}/out.parquet", True)]


def test_a_connection_with_a_local_path_is_refused():
    with pytest.raises(InvalidFlow, match="local path"):
        write(ROWS, JsonDestination("bucket/key", conn_id="aws"))
