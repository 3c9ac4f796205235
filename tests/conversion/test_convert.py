from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal as D
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from airflow_dataflow_provider.compute.types import Conversion, ParseOptions, as_dtype, convert, convert_columns
from airflow_dataflow_provider.engine import ColumnError, InvalidFlow

NO = object()
BERLIN = ZoneInfo("Europe/Berlin")
FEB_13 = date(2026, 2, 13)


def results(conversion, values):
    converted, misfits = conversion.apply(values)
    assert converted.dtype == conversion.dtype and converted.name == values.name
    bad = [False] * len(values) if misfits is None else misfits.to_list()
    return [NO if misfit else value for value, misfit in zip(converted.to_list(), bad, strict=True)]


def check(dtype, pairs, source=None, **options):
    """Each value gives its result, among the others and alone."""
    conversion = Conversion(as_dtype(dtype), ParseOptions.of(**options))
    pairs = [*(pairs.items() if isinstance(pairs, dict) else pairs), (None, None)]
    values = pl.Series([given for given, _ in pairs], dtype=source).alias("^a*$")
    expected = [result for _, result in pairs]
    assert results(conversion, values) == expected
    assert [results(conversion, values[index : index + 1])[0] for index in range(len(values))] == expected


@pytest.mark.parametrize(
    ("dtype", "pairs"),
    [
        (int, {"1": 1, " -2 ": -2, "007": 7, "2.0": 2, "1e3": 1000, "1.75": NO, "": None, "x": NO, "9" * 19: NO}),
        (pl.UInt8, {"255": 255, "256": NO, "-1": NO, "256.0": NO, "0x1F": NO, "1_0": NO}),
        (float, {"0.1": 0.1, "0.00": 0, "1e999": NO, "1e-999": NO, "9007199254740993": NO, "1e22": 1e22, "1,5": NO}),
        (float, {"-inf": float("-inf"), "0.10000000000000001": 0.1, "12345678901234567.89": NO}),
        (pl.Float32, {"0.5": 0.5, "16777217": NO, "123456.789": NO, "1e39": NO}),
        (
            pl.Decimal(5, 2),
            {"1.5": D("1.5"), "1.500": D("1.5"), "1.005": NO, "1000": NO, "15e-2": D(".15"), "1e-3": NO},
        ),
        (bool, {"TRUE": True, "n": False, "1": True, "2": NO}),
        (pl.Enum(["a"]), {"a": "a", "b": NO}),
        (time, {"1:02": time(1, 2), "12:00:01.5 AM": time(0, 0, 1, 500000), "24:00": NO, "13:00 pm": NO, "x": NO}),
        (
            date,
            dict.fromkeys(["2026-02-13", "2026/2/13", "20260213", "13.02.2026", "2/13/2026", "13-Feb-2026"], FEB_13),
        ),
        (date, dict.fromkeys(["February 13th, 2026", "Fri, 13 Feb 2026", "2026-02-13 00:00:00", "13FEB2026"], FEB_13)),
        (date, dict.fromkeys(["01/02/2026", "13/02/26", "26-02-13", "2026-02-30", "2026-02-13 00:01", "46000"], NO)),
        (datetime, {"2026-02-13T01:02:03": datetime(2026, 2, 13, 1, 2, 3), "2026-02-13": datetime(2026, 2, 13)}),
        (datetime, {"2/13/2026 1:02 PM": datetime(2026, 2, 13, 13, 2), "9999-12-31 00:00:00": datetime(9999, 12, 31)}),
        (datetime, dict.fromkeys(["2026-02-13 01:02:03.1234567", "2026-02-13 01:02:03Z", "2026-02-13 01:02:60"], NO)),
        (pl.Datetime("ns"), {"9999-12-31 00:00:00": NO}),
        (
            pl.Datetime("ms", "Europe/Berlin"),
            {
                "2026-02-13 01:00:00Z": datetime(2026, 2, 13, 2, tzinfo=BERLIN),
                "2026-02-13 01:00:00.5+00:00": datetime(2026, 2, 13, 2, 0, 0, 500000, tzinfo=BERLIN),
                "2026-02-13 01:00-01:30": datetime(2026, 2, 13, 3, 30, tzinfo=BERLIN),
                "2026-02-13 01:00:00": datetime(2026, 2, 13, 1, tzinfo=BERLIN),
                "2026-03-29 02:30:00": NO,
                "2026-10-25 02:30:00": NO,
                "2026-02-13 01:00:00.0001Z": NO,
            },
        ),
    ],
)
def test_text_converts_exactly_or_not_at_all(dtype, pairs):
    check(dtype, pairs)


def test_options_say_how_text_is_spelled():
    check(float, {"1,5": 1.5, "1.5": NO, "1.234": NO}, decimal_comma=True)
    check(float, {"1.234,5": 1234.5, "1.234": 1234, "1.23": NO, "12": 12}, thousands=".")
    check(int, {"1,234,567": 1234567, "12,34,567": 1234567, "1,2": NO}, thousands=",")
    check(int, {"1 234": 1234, "1\u00a0234": 1234}, thousands=" ")
    check(int, {"NA": None, " - ": None, "na": NO}, null_values=["NA", "-"])
    check(str, {"NA": None, "": "", " x ": " x "}, null_values="NA")
    check(date, {"01/02/2026": date(2026, 2, 1), "02/13/2026": NO, "1/2/26": NO}, date_format="%d/%m/%Y")
    check(date, {"01/02/26": date(2026, 1, 2), "2026-02-13": FEB_13}, date_format="%m/%d/%y")
    check(date, {"13.02.2026 00:00": FEB_13, "13.02.2026 10:00": NO}, date_format="%d.%m.%Y %H:%M")
    check(datetime, {"13.02.2026 0:0:0.1234567": NO}, date_format="%d.%m.%Y %H:%M:%S%.f")


@pytest.mark.parametrize(
    ("source", "dtype", "pairs"),
    [
        (pl.Float64, int, {2.0: 2, 1.75: NO, 1e30: NO, float("nan"): NO}),
        (pl.Int64, pl.Int8, {127: 127, 128: NO}),
        (pl.Int64, float, {2**53: 2.0**53, 2**53 + 1: NO, 2**63 - 1: NO}),
        (pl.Int64, bool, {0: False, 1: True, 2: NO}),
        (pl.Int64, pl.Decimal(4, 2), {99: 99, 100: NO}),
        (pl.Boolean, float, {True: 1.0}),
        (pl.Float64, pl.Decimal(10, 2), {0.1 + 0.2: D("0.3"), 1.005: NO, 1e-9: NO, float("inf"): NO, 0.0: 0}),
        (pl.Float64, pl.Decimal(38, 20), {0.1: D("0.1")}),
        (pl.Float32, pl.Decimal(10, 2), {0.1: D("0.1"), 0.125: NO}),
        (pl.Float64, pl.Float32, {0.1: pytest.approx(0.1), 1 / 3: NO, 1e300: NO, float("inf"): float("inf")}),
        (pl.Decimal(10, 3), pl.Decimal(4, 2), {D("1.5"): D("1.5"), D("1.005"): NO, D(100): NO}),
        (pl.Decimal(10, 3), int, {D(2): 2, D("1.75"): NO}),
        (pl.Decimal(38, 2), float, {D("0.10"): 0.1, D("12345678901234567.89"): NO}),
        (pl.Datetime, date, {datetime(2026, 2, 13): FEB_13, datetime(2026, 2, 13, 1): NO}),
        (pl.Datetime, pl.Datetime("ms"), {datetime(2026, 1, 1, microsecond=1): NO}),
        (pl.Datetime, pl.Datetime("ns"), {datetime(9999, 1, 1): NO, datetime(2026, 1, 1): datetime(2026, 1, 1)}),
        (pl.Date, pl.Datetime("ns"), {date(9999, 1, 1): NO}),
        (pl.Date, pl.Datetime("us", "Europe/Berlin"), {FEB_13: datetime(2026, 2, 13, tzinfo=BERLIN)}),
        (pl.Datetime("us", "UTC"), datetime, {datetime(2026, 1, 1, tzinfo=UTC): NO}),
        (pl.Duration, pl.Duration("ms"), {timedelta(1): timedelta(1), timedelta(microseconds=1): NO}),
        (str, pl.Duration("ms"), {"P1DT2.5S": timedelta(1, 2.5), "-PT90M": -timedelta(minutes=90), "P0D": timedelta()}),
        (str, pl.Duration("ms"), {"P2W": timedelta(14), "PT0.0001S": NO, "P1M": NO, "P": NO, f"P{10**15}D": NO}),
        (pl.Time, str, {time(1, 2, 3, 4): "01:02:03.000004"}),
        (pl.Binary, str, {b"a": "a", b"\xff": NO}),
        (pl.Categorical, int, {"10": 10, "x": NO}),
        (pl.List(pl.Float64), pl.List(pl.Int64), [([1.0, None], [1, None]), ([], []), ([1.0, 1.5], NO), ([3.0], [3])]),
        (pl.List(pl.Int64), pl.Array(pl.Int8, 2), [([1, 2], [1, 2]), ([1], NO)]),
        (
            pl.Struct({"a": pl.String, "b": pl.Int64}),
            pl.Struct({"a": pl.Int64, "c": pl.Date}),
            [({"a": "1", "b": None}, {"a": 1, "c": None}), ({"a": "x", "b": None}, NO), ({"a": "1", "b": 1}, NO)],
        ),
    ],
)
def test_typed_values_convert_exactly_or_not_at_all(source, dtype, pairs):
    check(dtype, pairs, source)


@pytest.mark.parametrize("values", [[20260213], []])
def test_types_with_no_conversion_are_a_column_error(values):
    with pytest.raises(ColumnError, match="'day' is Int64, which has no exact conversion to Date"):
        convert(pl.Series("day", values, dtype=pl.Int64), pl.Date)


def test_a_row_is_set_aside_once_for_its_first_misfit():
    frame = pl.DataFrame({"a": ["1", "2", "x"], "kept": [1, 2, 3], "b": ["1", "y", "z"]})
    rows, rejected = convert_columns(frame, dict.fromkeys("ab", Conversion(pl.Int64())))
    assert rows.rows() == [(1, 1, 1)]
    assert rejected.rows.equals(frame[1:])
    assert rejected.column.to_list() == ["b", "a"]
    assert rejected.message[0].startswith("'y' does not fit Int64")


@pytest.mark.parametrize("given", ["int", pl.Decimal, D, None, object, pl.List])
def test_what_is_no_full_type_is_refused(given):
    with pytest.raises(InvalidFlow):
        as_dtype(given)


@pytest.mark.parametrize(
    "options",
    [
        {"thousands": ",", "decimal_comma": True},
        {"thousands": ",,"},
        {"date_format": "dd/MM/yyyy"},
        {"null_values": [1]},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InvalidFlow, match=next(iter(options))):
        ParseOptions.of(**options)


def test_negative_numbers_with_one_reading_convert():
    check(float, {"(7.5)": -7.5, "7.5-": -7.5, "\u22127.5": -7.5, "\uff17": 7, "(-7)": NO, "$7": NO, "2\u00b2": NO})


@pytest.mark.parametrize(
    "odd", [None, "2024-02-29", "2026-02-29", "2026-13-01", "2026-00-10", "2026-01-00", "2026-01-4:", "2026_01_01"]
)
def test_a_long_column_of_dates_converts_as_a_short_one(odd):
    days = pl.date_range(date(1, 1, 1), date(9999, 12, 31), "97d", eager=True)
    conversion = Conversion(pl.Date())
    alone = results(conversion, pl.Series([odd], dtype=pl.String))
    assert results(conversion, days.cast(pl.String).append(pl.Series([odd]))) == [*days, *alone]


def test_columns_that_convert_alike_keep_their_own_misfits_and_names():
    frame = pl.DataFrame({"*": ["1.5", "x"], "^b$": ["2.5", "3"]})
    rows, rejected = convert_columns(frame, dict.fromkeys(frame.columns, Conversion(pl.Float64())))
    assert (rows.columns, rows.rows()) == (["*", "^b$"], [(1.5, 2.5)])
    assert rejected.column.to_list() == ["*"]
