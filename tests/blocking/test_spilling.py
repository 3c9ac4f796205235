"""What all components that hold rows have in common."""

import json
import os
import subprocess
import sys
import tempfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from time import sleep

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import (
    Aggregate,
    BlockTransformation,
    ComponentFailed,
    Dataflow,
    Distinct,
    FlowCancelled,
    Join,
    MemorySource,
    Pivot,
    Sort,
    VoidDestination,
)
from airflow_dataflow_provider.engine import Spool
from airflow_dataflow_provider.testing import check_component
from tests.blocking.running import output, run
from tests.engine.parts import open_files

HOLDERS = {
    "sort": lambda key: Sort(key),
    "distinct": lambda key: Distinct(key),
    "fold": lambda key: Aggregate({"last": pl.col("value").last()}, by=key),
    "group": lambda key: Aggregate({"last": pl.col("value").reverse().first()}, by=key),
    "presorted": lambda key: Aggregate({"last": pl.col("value").last()}, by=key, presorted=True),
    "pivot": lambda key: Pivot("on", key, pl.col("value").first(), columns=[0, 1]),
    "join": lambda key: Join(key, "full", suffix="_right"),
    "block": lambda key: BlockTransformation(lambda rows: rows.reverse()),
}
SPILLERS = [name for name in HOLDERS if name != "presorted"]
ROWS = pl.select(key=pl.int_range(60) // 2, on=pl.int_range(60) % 2, value=pl.int_range(60))

TYPES = [
    pl.Series([datetime(2026, 1, 1), datetime(2026, 7, 1)]).dt.replace_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"),
    pl.Series([timedelta(1), timedelta(2)], dtype=pl.Duration("ms")),
    pl.Series(["z", "a"], dtype=pl.Enum(["z", "a"])),
    pl.Series(["z", "a"], dtype=pl.Categorical),
    pl.Series([2**100, -1], dtype=pl.Int128),
    pl.Series([[Decimal("1.5"), None], []]),
    pl.Series([{"day": date(2026, 1, 1), "words": ["longer than twelve bytes"]}, {"day": None, "words": None}]),
    pl.Series([[1, 2], [3, 4]], dtype=pl.Array(pl.Int8, 2)),
    pl.Series([b"\x00", b"\xff" * 20]),
    pl.Series([time(1), time(2)]),
    pl.Series([None, None]),
]


def inputs(name, rows):
    return {"left": rows, "right": rows} if name == "join" else {"rows": rows}


def assert_same_rows(actual, expected):
    assert actual.schema == expected.schema
    assert sorted(map(repr, actual.rows())) == sorted(map(repr, expected.rows()))


@pytest.mark.parametrize("name", HOLDERS)
def test_behaves_as_it_declares(name):
    sample = ROWS.head(12)
    samples = {"left": sample, "right": sample} if name == "join" else sample
    check_component(HOLDERS[name]("key"), samples, ordered=name in ("sort", "presorted", "block"))


@pytest.mark.parametrize("name", SPILLERS)
@pytest.mark.parametrize("values", TYPES, ids=lambda values: str(values.dtype.base_type()))
def test_every_type_survives_the_disk_as_a_key_and_as_a_value(values, name):
    column = values.gather([0, 1, None, 1, 0, None, 0, 0])
    rows = pl.DataFrame({"key": column, "n": [0, 1, 2, 3] * 2, "on": [0] * 4 + [1] * 4, "value": column.reverse()})
    spilled = output(HOLDERS[name](["key", "n"]), **inputs(name, rows), memory_limit=64, batch_rows=3)
    assert_same_rows(spilled, output(HOLDERS[name](["key", "n"]), **inputs(name, rows)))
    assert spilled.schema["key"] == values.dtype


def test_python_objects_are_refused_rather_than_spilled():
    rows = pl.DataFrame({"key": [1, 2], "thing": pl.Series([object(), object()], dtype=pl.Object)})
    with pytest.raises(ComponentFailed, match="'thing' holds Python objects"):
        output(Sort("key"), rows, memory_limit=64)


@pytest.mark.parametrize("name", HOLDERS)
@pytest.mark.parametrize("key", ["*", "^.*$", "", "index"])
def test_a_keys_name_is_only_a_name(key, name):
    rows = ROWS.head(20)
    renamed = pl.DataFrame({key: rows["key"], "on": rows["on"], "value": rows["value"]})
    actual = output(HOLDERS[name](key), **inputs(name, renamed), memory_limit=64, batch_rows=7)
    expected = output(HOLDERS[name]("key"), **inputs(name, rows))
    assert actual.columns == [key, *expected.columns[1:]]
    actual.columns = expected.columns
    assert_frame_equal(actual, expected, check_row_order=False)


@pytest.mark.parametrize("name", SPILLERS)
def test_leaves_no_file_behind(name, tmp_path):
    output(HOLDERS[name]("key"), **inputs(name, ROWS), memory_limit=64)
    before = open_files()
    _, counts = run(HOLDERS[name]("key"), **inputs(name, ROWS), memory_limit=64, spill_dir=tmp_path / "spill")
    assert counts.spilled_bytes
    assert not list((tmp_path / "spill").iterdir())
    assert open_files() == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full to stand for a full disk")
@pytest.mark.parametrize("name", SPILLERS)
def test_a_full_disk_is_a_clear_error(name, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b", buffering=0))  # noqa: SIM115
    with pytest.raises(ComponentFailed, match=f"Cannot spill rows to {tmp_path}: No space left.*spill_dir="):
        output(HOLDERS[name]("key"), **inputs(name, ROWS), memory_limit=64, spill_dir=tmp_path)


@pytest.mark.parametrize("name", SPILLERS)
def test_a_cancel_is_noticed_between_pages(name, monkeypatch):
    component, source, reads = HOLDERS[name]("key"), MemorySource(ROWS), []
    source >> ([component.left, component.right] if name == "join" else component)
    flow = Dataflow(component >> VoidDestination(), memory_limit=64, batch_rows=2, optimize=False)
    read, started = Spool.read, []

    def read_and_cancel(spool, page):
        reads.append(page)
        while not started:
            sleep(0.001)
        started[0].cancel()
        sleep(0.1)
        return read(spool, page)

    monkeypatch.setattr(Spool, "read", read_and_cancel)
    started.append(flow.start())
    with pytest.raises(FlowCancelled):
        started[0].result()
    assert len(reads) < 8


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="memory is read from /proc")
def test_memory_stays_bounded_with_one_hot_key_and_with_filtered_text():
    # Freed memory goes back at once, so that the peak is what was really held.
    environment = os.environ | {"_RJEM_MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0", "POLARS_MAX_THREADS": "2"}
    command = [sys.executable, "-m", "tests.blocking.memory_probe"]
    child = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    growth = json.loads(child.stdout)
    assert len(growth) == 7
    assert {name: megabytes for name, megabytes in growth.items() if megabytes > 40} == {}
