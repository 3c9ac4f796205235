from dataclasses import replace
from datetime import date

import polars as pl
import pytest

from airflow_dataflow_provider.compute.types import (
    ParseOptions,
    column_names,
    match_names,
    plan_conversion,
    plan_conversions,
)
from airflow_dataflow_provider.engine import ColumnError, DataflowError

SEMICOLONS = ParseOptions(point_is_doubtful=True, comma_is_usual=True)


def read(texts, dtype=None, options=None):
    text = pl.Series("^c*$", texts, dtype=pl.String)
    conversion = plan_conversion(text, dtype, options)
    values = conversion.apply(text).values
    together = plan_conversions(text.to_frame(), {text.name: dtype}, options or ParseOptions())[text.name]
    assert together.apply(text).values.alias("").equals(values.alias(""), check_dtypes=True)
    return values


@pytest.mark.parametrize(
    ("texts", "dtype"),
    [
        (["1", " -20", None, ""], pl.Int64),
        (["1", "1.234", ".5", "1e-07", "NaN", "0.30000000000000004"], pl.Float64),
        (["9223372036854775809", "1"], pl.Decimal(38, 0)),
        (["12345678901234567.89", "0.1"], pl.Decimal(38, 2)),
        (["1,234.50", "7"], pl.Float64),
        (["true", "FALSE"], pl.Boolean),
        (["2026-02-13"], pl.Date),
        (["2026-02-13", "2026-02-13T10:00"], pl.Datetime("us")),
        (["2026-02-13 10:00:00.123456789"], pl.Datetime("ns")),
        (["2026-02-13T10:00:00Z", "2026-02-13 10:00:00+00"], pl.Datetime("us", "UTC")),
    ],
)
def test_a_type_is_inferred_where_nothing_is_lost(texts, dtype):
    assert read(texts).dtype == dtype


@pytest.mark.parametrize(
    "text",
    [
        *["00123", "1E5", "0x1F", "+4912345", "T", "NA", "1_000", "01.5", "1.", "1,2", "1,234", "1,234,567", "9" * 39],
        *["NaN", "1e+999", "\u0663", "01/02/2026", "2026-02-30", "2026-02-13T10:00+01:00", "1 234", "-", "", None],
    ],
)
def test_all_else_stays_text_as_typed(text):
    assert read([text]).to_list() == [text]
    assert read(["1", text]).to_list()[1] == text or text in ("NaN", "")


@pytest.mark.parametrize(
    ("sample", "late"),
    [
        ("1", "1.75"),
        ("1", "007"),
        ("1", "1.000"),
        ("0.30000000000000004", "0.12345678901234567"),
        ("0.30000000000000004", "99999999999999.99"),
        ("1.5", "-01.5"),
        ("1.5", "+1.5"),
        ("1.5", "1e-999"),
        ("1.5", "0.1234567890123456789"),
        ("true", "1"),
    ],
)
def test_a_later_value_must_be_of_the_inferred_kind(sample, late):
    conversion = plan_conversion(pl.Series([sample]))
    assert conversion.apply(pl.Series([sample, late])).misfits.to_list() == [False, True]
    assert "schema=" in conversion.explain(pl.Series([late]))[0]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1,50", "2"], [1.5, 2]),
        (["1.50", "1.234"], [1.5, 1.234]),
        (["0.125"], [0.125]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1.234", "12.500"], ["1.234", "12.500"]),
        (["1,234"], ["1,234"]),
        (["10.100.200.250"], ["10.100.200.250"]),
    ],
)
def test_between_semicolons_the_sample_settles_the_decimal_mark(texts, values):
    assert read(texts, options=SEMICOLONS).to_list() == values


def test_declared_numbers_with_two_readings_are_an_error():
    with pytest.raises(DataflowError, match="decimal_comma"):
        read(["1.234"], pl.Float64, SEMICOLONS)
    with pytest.raises(DataflowError, match="decimal_comma"):
        read(["1,234"], pl.Int64)
    assert read(["1.234"], pl.Float64, replace(SEMICOLONS, decimal_comma=False)).to_list() == [1.234]
    assert read(["1,234", "1,234,567"], pl.Int64).to_list() == [1234, 1234567]
    assert read(["1.234", "oops"], pl.Float64).to_list() == [1.234, None]


def test_one_plain_date_settles_the_order_of_the_others():
    assert read(["01/02/2026", "13/02/2026"], pl.Date)[0] == date(2026, 2, 1)
    assert read(["01/02/2026", "02/13/2026"], pl.Date)[0] == date(2026, 1, 2)


@pytest.mark.parametrize("texts", [["01/02/2026"], ["13/02/26"], ["01/02/2026", "13/02/2026", "02/13/2026"]])
def test_declared_dates_with_two_readings_are_an_error(texts):
    with pytest.raises(DataflowError, match="date_format"):
        read(texts, pl.Date)


def test_date_format_finds_the_columns_that_it_fits():
    options = ParseOptions.of(date_format=["%d/%m/%Y", "%d/%m/%Y %H:%M"])
    assert read(["01/02/2026"], options=options).to_list() == [date(2026, 2, 1)]
    assert read(["01/02/2026 00:00"], options=options).dtype == pl.Datetime("us")
    assert read(["12"], options=options).dtype == pl.Int64


def test_names_are_made_distinct():
    assert column_names([" a ", "a", "a_2", None, "A"]) == ["a", "a_3", "a_2", "column_4", "A"]


def test_names_match_despite_case_and_spaces_but_exactly_first():
    assert match_names(["id ", "Name"], ["ID", "name", "Name"]) == {"id ": "ID", "Name": "Name"}
    with pytest.raises(DataflowError, match="matches both"):
        match_names(["NAME"], ["name", "Name"])
    with pytest.raises(ColumnError, match="no column 'x'"):
        match_names(["x"], ["a"])
