import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import (
    BatchTransformation,
    ComponentFailed,
    Dataflow,
    DataflowError,
    DerivedColumn,
    Filter,
    MemoryDestination,
    StageInput,
    StageOutput,
)
from airflow_dataflow_provider.orchestration.sequences.shares import Partitioning, Share
from airflow_dataflow_provider.orchestration.sequences.stage_input import Items
from airflow_dataflow_provider.orchestration.sequences.staging import Staging
from tests.sequences.running import Run, collecting, creating, passing, sequence_in

TYPED = pl.DataFrame(
    [
        pl.Series("id", [1, 2, 3], pl.Int8),
        pl.Series("^a$", ["", None, "é"]),
        pl.Series("*", [2**100, None, -1], pl.Int128),
        pl.Series("float", [float("nan"), -0.0, None], pl.Float32),
        pl.Series("money", [Decimal("1.50"), None, Decimal("-0.01")], pl.Decimal(20, 2)),
        pl.Series("at", [datetime(2024, 3, 31, 1, tzinfo=UTC), None, None], pl.Datetime("ns", "Europe/Berlin")),
        pl.Series("day", [date(1, 1, 1), None, date(9999, 12, 31)]),
        pl.Series("time", [time(1, 2, 3), None, None]),
        pl.Series("span", [timedelta(days=1), None, None], pl.Duration("ms")),
        pl.Series("enum", ["b", "a", None], pl.Enum(["b", "a", "unused"])),
        pl.Series("category", ["x", None, "y"], pl.Categorical),
        pl.Series("bytes", [b"\x00\xff", b"", None]),
        pl.Series("nested", [{"list": [1, None]}, None, {"list": []}]),
        pl.Series("array", [[1, 2], None, [3, 4]], pl.Array(pl.UInt8, 2)),
        pl.Series("nothing", [None, None, None]),
    ]
)
MANY = pl.select(id=pl.int_range(200_000)).with_columns(text=pl.format("some text for item {}", "id"))


def handed_on(data, staging, **options):
    with sequence_in(staging, **options) as sequence:
        sequence.add_stage("read", creating(data, memory_limit="10MB"))
        rows = collecting(sequence)
    return Run(sequence).all(), rows


@pytest.mark.parametrize("frame", [TYPED, TYPED.clear(), MANY, pl.DataFrame({"no fields": [{}, None]})])
def test_rows_types_and_order_survive(tmp_path, frame):
    _, rows = handed_on(frame, tmp_path / "a=[b]*")
    assert_frame_equal(rows.frame, frame)


def test_an_object_store_holds_it(s3):
    from airflow.sdk import ObjectStoragePath

    bucket = s3.new_bucket()
    run, rows = handed_on(TYPED, ObjectStoragePath(f"s3://{bucket}/staging", conn_id=s3.conn_id))
    assert_frame_equal(rows.frame, TYPED)
    s3.client.delete_object(Bucket=bucket, Key=f"staging/{run.xcom('read', 'hand_off')['address']}/000000.parquet")
    with pytest.raises(ComponentFailed, match=rf"missing from staging \(s3://{bucket}/staging\)"):
        run.stage("collect")


@pytest.mark.parametrize("share", [None, Share(1, Partitioning(2, ("id",)))])
def test_version_1_always_opens(share):
    staging = Staging(Path(__file__).parent, None, "", "dag", "s", "run", datetime.now(UTC))
    rows = StageInput().reading(Items(staging, {"old": ["version_1"]}, share=share)) >> MemoryDestination()
    Dataflow(rows).run()
    assert_frame_equal(rows.frame.sort("id"), TYPED if share is None else share.rows(TYPED))


def test_no_rows_to_infer_columns_from_is_no_fault_in_the_next_stage(tmp_path):
    with sequence_in(tmp_path) as sequence:
        sequence.add_stage("read", creating([]))
        sequence.add_stage("filter", passing(Filter(pl.col("id") > 0)))
        rows = collecting(sequence)
    Run(sequence).all()
    assert rows.rows == []


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("manifest.json", None, "missing from staging"),
        ("000001.parquet", None, "missing from staging"),
        ("000001.parquet", lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], "damaged in staging"),
        ("manifest.json", lambda data: data[:20], "damaged in staging"),
        ("manifest.json", lambda data: json.dumps({"version": 2}).encode(), "format version 2, and this worker"),
    ],
)
def test_a_missing_or_damaged_file_is_an_error(tmp_path, name, change, message):
    with sequence_in(tmp_path) as sequence:
        sequence.add_stage("read", creating(MANY, memory_limit="10MB"))
        collecting(sequence)
    run = Run(sequence).all()
    file = tmp_path / run.xcom("read", "hand_off")["address"] / name
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(ComponentFailed, match=f"hand-off of read .*{message}"):
        run.stage("collect")


@pytest.mark.parametrize("state", ["failed", "running", "skipped"])
def test_the_address_of_an_unfinished_task_is_not_trusted(tmp_path, state):
    run, _ = handed_on(TYPED, tmp_path)
    run.states["s.read", -1] = state
    with pytest.raises(DataflowError, match=f"missing from staging.*its state is {state}"):
        run.stage("collect")


def test_a_stage_marked_as_successful_has_no_hand_off(tmp_path):
    run, _ = handed_on(TYPED, tmp_path)
    run.xcoms.clear()
    with pytest.raises(DataflowError, match="missing from staging"):
        run.stage("collect")


def test_runs_and_attempts_keep_to_their_own_files(tmp_path):
    values = iter(range(3))
    with sequence_in(tmp_path) as sequence:
        sequence.add_stage("read", lambda: creating([{"n": next(values)}]))
        rows = collecting(sequence)
    run = Run(sequence, "a/b")
    for each in (run, Run(sequence, "a/b"), Run(sequence, "a_b")):  # The second outlives its retry: same run and try.
        each.stage("read")
    run.stage("collect")
    assert rows.rows == [{"n": 0}]


def test_a_failed_attempt_leaves_no_rows_and_folders_are_private(tmp_path):
    def fail_late(batch):
        assert batch["id"].max() < 199_999
        return batch

    with sequence_in(tmp_path / "staging") as sequence:
        sequence.add_stage("read", creating(MANY))
        sequence.add_stage("fails", passing(BatchTransformation(fail_late), memory_limit="10MB"))
        collecting(sequence)
    with pytest.raises(ComponentFailed):
        Run(sequence).all()
    assert not list(tmp_path.rglob("fails*"))
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*") if path.is_dir()} == {0o700}


def test_a_skipped_stage_passes_on_what_it_would_have_read(tmp_path):
    with sequence_in(tmp_path) as sequence:
        sequence.add_stage("read", creating([{"n": 1}]))
        sequence.add_stage("load", Dataflow(StageInput() >> MemoryDestination()))
        sequence.add_stage("skipped", Dataflow(StageInput("read") >> StageOutput()), when=lambda context: False)
        rows = collecting(sequence)
    Run(sequence).all()
    assert rows.rows == [{"n": 1}]


def test_a_stage_can_name_any_earlier_one(tmp_path):
    with sequence_in(tmp_path) as sequence:
        sequence.add_stage("read", creating([{"n": 1}]))
        sequence.add_stage("change", passing(DerivedColumn({"n": pl.lit(2)})))
        old, new = StageInput("read") >> MemoryDestination(), StageInput() >> MemoryDestination()
        sequence.add_stage("both", Dataflow(old, new))
    Run(sequence).all()
    assert (old.rows, new.rows) == ([{"n": 1}], [{"n": 2}])
