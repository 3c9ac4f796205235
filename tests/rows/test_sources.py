"""MemorySource and CustomSource, and through them the typing of Python values."""

import collections
import enum
import sqlite3
import threading
import time
import uuid
from datetime import UTC, date, datetime, timedelta
from datetime import time as clock
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import (
    ComponentFailed,
    CustomDestination,
    CustomSource,
    Dataflow,
    InvalidFlow,
    MemorySource,
    RowTransformation,
)
from airflow_dataflow_provider.compute.python import holding
from tests.rows.helpers import through, with_errors

PARIS = ZoneInfo("Europe/Paris")
FRAME = pl.DataFrame({"id": [1, 2], "name": ["a", None]})
Person = collections.namedtuple("Person", FRAME.columns)


class Colour(str, enum.Enum):  # noqa: UP042
    RED = "red"


def column(values, dtype=None):
    return with_errors(MemorySource([{"v": value} for value in values], schema=dtype and {"v": dtype}))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 1.75, None], pl.Float64),
        ([None, None, 3], pl.Int64),
        ([None], pl.Null),
        ([2, Decimal("1.5"), Decimal("0.125"), Decimal("1E+3")], pl.Decimal(38, 3)),
        ([1, 2**64 - 1], pl.Decimal(38, 0)),
        ([True, False], pl.Boolean),
        ([Colour.RED, "blue"], pl.String),
        ([np.int32(1), np.float64(0.5)], pl.Float64),
        ([b"a", bytearray(b"b")], pl.Binary),
        ([date.min, date.max], pl.Date),
        ([datetime.max, None], pl.Datetime("us")),
        ([datetime(2024, 1, 1, tzinfo=PARIS), datetime(2024, 1, 1, tzinfo=UTC)], pl.Datetime("us", "Europe/Paris")),
        ([clock(1, 2, 3, 4)], pl.Time),
        ([timedelta(days=1, microseconds=1)], pl.Duration("us")),
        ([[], None, [1, None], [2.5]], pl.List(pl.Float64)),
        ([[[1], []], [None]], pl.List(pl.List(pl.Int64))),
        ([{"a": 1, "b": [{"c": "x"}]}, None], pl.Struct({"a": pl.Int64, "b": pl.List(pl.Struct({"c": pl.String}))})),
        ([{}, None], pl.Struct({})),
    ],
    ids=str,
)
def test_values_come_back_as_they_were(values, dtype):
    outcome = column(values)
    assert outcome.frame.schema == {"v": dtype}
    assert outcome.frame["v"].to_list() == values


@pytest.mark.parametrize(
    ("good", "misfit", "dtype"),
    [
        (1, True, None),
        (True, 1, None),
        ("a", 7, None),
        (7, "7", None),
        (1, 2**63, pl.Int64),
        (1, 10**400, None),
        (0.5, 2**53 + 1, None),
        (0.5, 2**70 + 1, None),
        (Decimal("1.5"), Decimal("NaN"), None),
        (Decimal("1.5"), Decimal("1E+40"), None),
        ("a", "\ud800", None),
        ("a", object(), None),
        (date(2024, 1, 1), datetime(2024, 1, 1, 12), None),
        (datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 1), None),
        (datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC), None),
        (datetime(2024, 1, 1), pd.Timestamp("2024-01-01 00:00:00.000000001"), None),
        (clock(1), clock(1, tzinfo=UTC), None),
        (timedelta(1), timedelta.max, None),
        (timedelta(1), pd.Timedelta(1_500, "ns"), None),
        ([1], [2, "x"], None),
        ([1], {1, 2}, None),
        ({"a": 1}, {"a": True}, None),
        ({"a": 1}, {1: 1}, None),
        (1, 1.75, pl.Int64),
        (1, float("nan"), pl.Int64),
        (1, True, pl.Int64),
        (1, 300, pl.Int8),
        (2**70, 2**130, pl.Int128),
        (0.5, 1e300, pl.Float32),
        (Decimal("1.50"), Decimal("1.005"), pl.Decimal(10, 2)),
        (Decimal("1.50"), 1.005, pl.Decimal(10, 2)),
        (datetime(2024, 1, 1), datetime(2024, 1, 1, microsecond=1), pl.Datetime("ms")),
        ("a", "z", pl.Enum(["a"])),
        ([1, 2], [1], pl.Array(pl.Int8, 2)),
        ([1], [1.75], pl.List(pl.Int64)),
        ({"a": 1}, {"a": 1, "late": 2}, pl.Struct({"a": pl.Int64})),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_misfit_is_rejected_alone(good, misfit, dtype):
    outcome = column([good, misfit, None, good], dtype)
    assert outcome.frame["v"].to_list() == [good, None, good]
    assert outcome.errors.select("_error_record", "_error_column").rows() == [(2, "v")]
    assert "schema=" in outcome.errors["_error_message"][0]


def test_a_named_tuple_keeps_its_names():
    rows = [{"v": Person(1, "a")}]
    for source in MemorySource(rows), CustomSource(lambda: iter(rows)):
        assert with_errors(source).rows == [{"v": {"id": 1, "name": "a"}}]


def test_a_uuid_is_text_as_it_is_from_a_database():
    assert column([uuid.UUID(int=1)]).rows == [{"v": "00000000-0000-0000-0000-000000000001"}]


def test_declared_types_read_what_json_can_only_spell():
    schema = {"day": pl.Date, "price": pl.Decimal(10, 2), "absent": str}
    source = MemorySource([{"day": "2024-05-01", "price": "1.05", "id": 1}], schema=schema)
    assert with_errors(source).rows == [{"day": date(2024, 5, 1), "price": Decimal("1.05"), "id": 1, "absent": None}]


@pytest.mark.parametrize(
    "data",
    [
        FRAME,
        FRAME.lazy(),
        FRAME.to_pandas(),
        FRAME.to_arrow(),
        FRAME.to_dicts(),
        [FRAME.to_dicts()[:1], [], FRAME.to_dicts()[1:]],
        [Person(1, "a"), Person(2, None)],
        FRAME.to_dict(as_series=False),
        [FRAME.head(1), FRAME.tail(1)],
        FRAME.to_pandas().set_index("id"),
        FRAME.to_arrow().to_batches(),
    ],
    ids=lambda data: type(data).__name__,
)
def test_every_form_of_data(data):
    assert_frame_equal(through(data), FRAME)
    assert_frame_equal(with_errors(CustomSource(lambda: data)).frame, FRAME)


def test_a_pandas_column_of_mixed_objects_is_not_coerced():
    outcome = with_errors(MemorySource(pd.DataFrame({"v": ["a", 7, np.nan], "n": [1.5, 2.5, np.nan]})))
    assert outcome.rows == [{"v": "a", "n": 1.5}, {"v": None, "n": None}]
    assert outcome.rejected_records == [2]


def test_schema_converts_a_frame_exactly():
    outcome = with_errors(MemorySource(pl.DataFrame({"^v$": [1.0, 1.75]}), schema={"^v$": pl.Int8}))
    assert_frame_equal(outcome.frame, pl.DataFrame({"^v$": [1]}, {"^v$": pl.Int8}))
    assert outcome.errors["_error_raw"].to_list() == ['{"^v$": 1.75}']


def test_no_rows_keep_their_columns():
    assert through(FRAME.clear()).schema == FRAME.schema
    assert with_errors(MemorySource([], schema=FRAME.schema)).frame.schema == FRAME.schema
    assert with_errors(CustomSource(list, schema=FRAME.schema)).frame.schema == FRAME.schema
    assert through({"id": []}).columns == ["id"]


def test_bad_data_gets_a_clear_error():
    with pytest.raises(InvalidFlow, match="CustomSource"):
        MemorySource(iter([]))
    for data, message in [
        (None, "got None"),
        ("[1]", "got a str"),
        ({"a": [1], "b": []}, "lengths"),
        ([(1,)], "tuple"),
    ]:
        with pytest.raises(ComponentFailed, match=message):
            through(data)


def test_input_past_the_limits_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ComponentFailed, match="levels deep"):
        through([{"v": loop}])
    with pytest.raises(ComponentFailed, match="different keys"):
        through([{"v": {str(n): n}} for n in range(2_000)])
    with pytest.raises(ComponentFailed, match="different keys"):
        through([{str(n): n} for n in range(20_000)])


def test_what_the_first_rows_did_not_show_is_rejected_unless_declared():
    def late():
        yield pl.DataFrame({"n": [1]})
        yield from [{"n": 1.75}, {"n": 2, "note": "x"}, {"n": 3, "note": None}, {}]

    outcome = with_errors(CustomSource(late))
    assert outcome.frame["n"].to_list() == [1, 3, None]
    assert outcome.errors.select("_error_record", "_error_column").rows() == [(2, "n"), (3, "note")]
    assert outcome.errors["_error_message"].str.contains("schema=").all()
    assert with_errors(CustomSource(late, schema={"n": float, "note": str})).errors.is_empty()


@pytest.mark.parametrize("page", [lambda rows: rows, lambda rows: [pl.DataFrame(rows)]], ids=["dicts", "frames"])
def test_a_type_that_a_slow_source_shows_too_late_has_to_be_declared(page):
    rows, arrived = [{"a": None}, {"a": 1.5}], threading.Event()

    def slow():
        yield from page(rows[:1])
        assert arrived.wait(10)
        yield from page(rows[1:])

    with pytest.raises(ComponentFailed, match="schema="):
        Dataflow(CustomSource(slow) >> CustomDestination(lambda row: arrived.set())).run()
    assert with_errors(CustomSource(slow, schema={"a": float})).rows == rows


def test_all_of_a_returned_list_counts_for_the_types():
    rows = [{"v": 1}] * 25_000 + [{"v": 1.75, "late": True}]
    assert with_errors(CustomSource(lambda: rows)).rows[-1] == rows[-1]


def test_a_generator_may_reuse_an_array():
    def reusing():
        buffer = np.zeros(2, int)
        for n in range(100):
            buffer[:] = n
            yield {"pair": buffer}

    assert with_errors(CustomSource(reusing)).rows == [{"pair": [n, n]} for n in range(100)]


def test_a_generator_may_reuse_its_dict_and_the_lists_in_it():
    def reusing():
        row = {"n": 0, "seen": []}
        for row["n"] in range(100):
            row["seen"][:] = [row["n"]]
            yield row

    assert with_errors(CustomSource(reusing)).rows == [{"n": n, "seen": [n]} for n in range(100)]


def test_a_generator_stays_on_one_thread():
    def query():
        connection = sqlite3.connect(":memory:")
        cursor = connection.execute("SELECT 1 UNION SELECT 2")
        return ({"n": n} for (n,) in cursor)

    assert with_errors(CustomSource(query)).rows == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("value", [1, None])
def test_a_row_moves_on_while_the_source_is_stuck(value, monkeypatch):
    monkeypatch.setattr(holding, "_PATIENCE_SECONDS", 60)
    arrived = threading.Event()

    def waits_for_its_own_row():
        yield {"n": value}
        assert arrived.wait(10)

    Dataflow(
        CustomSource(waits_for_its_own_row) >> RowTransformation(dict) >> CustomDestination(lambda row: arrived.set())
    ).run()


@pytest.mark.parametrize(
    "item",
    [{"text": "x" * 100_000}, [{"text": "x" * 1_000}] * 100, pl.DataFrame({"n": range(100_000)})],
    ids=["dict", "page", "frame"],
)
def test_a_source_does_not_run_far_ahead(item):
    made, lead = [], []

    def produce():
        for _ in range(1_000):
            made.append(None)
            yield item

    def stall(batch):
        if not lead:
            time.sleep(0.2)
            lead.append(len(made))

    Dataflow(CustomSource(produce) >> CustomDestination(stall, batches=True), memory_limit="16MB").run()
    assert lead[0] < 400


def test_a_failing_generator_fails_the_run():
    def failing():
        yield {"n": 1}
        raise OSError("gone")

    with pytest.raises(ComponentFailed, match="gone"):
        with_errors(CustomSource(failing))
