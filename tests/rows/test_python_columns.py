"""Python values as a column, as a database driver gives them."""

import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest

from airflow_dataflow_provider import MemorySource
from airflow_dataflow_provider.compute.python import Accept, to_column
from tests.rows.helpers import with_errors

BAD = object()


@pytest.mark.parametrize(
    ("dtype", "pairs"),
    [
        (pl.Int64, [(1, 1), (2.0, 2), ("3", 3), (Decimal(4), 4), (" ", None), (1.5, BAD), ("x", BAD), (2**63, BAD)]),
        (pl.Float64, [(1, 1.0), (0.5, 0.5), (2**53 + 1, BAD)]),
        (pl.Boolean, [(0, False), (True, True), (2, BAD)]),
        (pl.Decimal(9, 2), [(Decimal("1.5"), Decimal("1.5")), (0.1, Decimal("0.1")), (Decimal("1.005"), BAD)]),
        (pl.String, [("", ""), (1, "1"), (b"a", "a"), ({"a": [1]}, '{"a": [1]}'), (b"\xff", BAD)]),
        (pl.String, [(uuid.UUID(int=0), "00000000-0000-0000-0000-000000000000"), (date(2024, 1, 2), "2024-01-02")]),
        (pl.Binary, [(memoryview(b"\xff"), b"\xff"), ("a", b"a"), (1, b"1")]),
        (pl.Date, [(date.max, date.max), ("2024-01-02", date(2024, 1, 2)), (datetime(2024, 1, 2, 3), BAD)]),
        (pl.Datetime("us", "UTC"), [(datetime(2024, 1, 2, tzinfo=UTC),) * 2]),
        (pl.Time, [(timedelta(hours=11), time(11)), (timedelta(hours=30), BAD)]),
    ],
)
def test_a_value_converts_alike_beside_any_others(dtype, pairs):
    dtype = pl.Series(dtype=dtype).dtype
    for some in (pairs, pairs[::-1], *([pair] for pair in pairs)):
        values, misfits = to_column([*(given for given, _ in some), None], dtype, Accept.ANY_KIND)
        assert values.dtype == dtype
        assert values.to_list() == [*(None if wanted is BAD else wanted for _, wanted in some), None]
        bad = [index for index, (_, wanted) in enumerate(some) if wanted is BAD]
        assert ([] if misfits is None else misfits.arg_true().to_list()) == bad


def test_any_rejected_record_is_json():
    rows = [{"v": 1}, {"v": date(2024, 1, 2)}, {"v": "é\ud800"}, {"v": 2, (1, 2): 3}]
    raw = with_errors(MemorySource(rows)).errors["_error_raw"].to_list()
    assert raw == ['{"v": "2024-01-02"}', '{"v": "é\\ud800"}', "\"{'v': 2, (1, 2): 3}\""]
