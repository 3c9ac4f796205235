from datetime import date

import polars as pl
import pytest

from airflow_dataflow_provider import (
    ComponentFailed,
    DataConversion,
    Dataflow,
    InvalidFlow,
    MemoryDestination,
    MemorySource,
)


def run(data, types, batch_rows=None, **options):
    source = MemorySource(data)
    conversion = source >> DataConversion(types, **options)
    rows, errors = conversion >> MemoryDestination(), conversion.errors >> MemoryDestination()
    Dataflow(source, batch_rows=batch_rows).run()
    return rows.frame, errors.frame


@pytest.mark.parametrize("batch_rows", [1, 2, None])
def test_misfits_are_rejected_as_they_arrived(batch_rows):
    data = {"n": [1.0, 1.75, 3.0, None], "day": ["13/02/2026", "x", "01/02/2026", ""]}
    rows, errors = run(data, {"n": pl.Int8, "day": pl.Date}, batch_rows)
    assert rows.schema == {"n": pl.Int8, "day": pl.Date}
    assert rows.rows() == [(1, date(2026, 2, 13)), (None, None)]
    assert errors.select("n", "_error_column", "_error_record").rows() == [(1.75, "n", 2), (3.0, "day", 3)]
    assert "date_format=" in errors["_error_message"][1]


def test_options_apply_to_text():
    data = {"n": ["1.234,5", "-"], "day": ["01/02/2026", "-"]}
    rows, _ = run(data, {"n": float, "day": date}, thousands=".", date_format="%d/%m/%Y", null_values="-")
    assert rows.rows() == [(1234.5, date(2026, 2, 1)), (None, None)]


def test_no_rows_still_get_their_types():
    rows, _ = run(pl.DataFrame(schema=dict.fromkeys("abcd", str)), {"a": int, "b": date, "c": float, "d": pl.Datetime})
    assert rows.dtypes == [pl.Int64, pl.Date, pl.Float64, pl.Datetime("us")]


@pytest.mark.parametrize(("types", "message"), [({"x": int}, "no column 'x'"), ({"n": date}, "no exact conversion")])
def test_a_missing_or_unconvertible_column_fails_the_run(types, message):
    with pytest.raises(ComponentFailed, match=message):
        run({"n": [1]}, types)


@pytest.mark.parametrize("types", [{}, ["n"], {"n": "int"}])
def test_bad_types_are_refused_when_built(types):
    with pytest.raises(InvalidFlow):
        DataConversion(types)
