"""Parquet as other programs write it, where Polars alone would misread or refuse it."""

import datetime as dt
import io
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_dataflow_provider import ComponentFailed, ParquetSource
from tests.files.helpers import read, read_with_errors

FAR = [dt.datetime(2026, 3, 1, 8, 0, 0, 123456), dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), None]
LONG = ["1.50", "-" + "9" * 60 + ".01", "0.00", None]


def write_int96(path, columns, *, spark=False):
    table = pa.table(columns)
    with pq.ParquetWriter(path, table.schema, use_deprecated_int96_timestamps=True, store_schema=False) as writer:
        writer.write_table(table)
        if spark:
            writer.add_key_value_metadata({"org.apache.spark.version": "3.5.0"})


def write_long_decimal(path):
    values = pa.array([each and Decimal(each) for each in LONG], pa.decimal256(76, 2))
    pq.write_table(pa.table({"id": [1, 2, 3, 4], "d": values}), path, row_group_size=3)


@pytest.mark.parametrize("spark", [False, True])
def test_int96_dates_of_any_year_keep_their_value(spark):
    pairs = pa.array([[("k", each)] for each in FAR], pa.map_(pa.string(), pa.timestamp("us")))
    write_int96("1", {"at": FAR, "inner": [{"ats": [each]} for each in FAR], "pairs": pairs}, spark=spark)
    expected = [(each, {"ats": [each]}, {"k": each}) for each in FAR]
    assert read(ParquetSource("1")).rows() == expected
    Path("2").write_bytes(Path("1").read_bytes())
    assert read(ParquetSource("*")).rows() == expected * 2
    assert read(ParquetSource("*", columns=["at"], filter=pl.col("at").dt.year() > 3000)).rows() == [(FAR[1],)] * 2


def test_int96_nanoseconds_are_kept_or_named():
    fine = pa.array([1_000_000_001], pa.timestamp("ns"))
    write_int96("fine", {"at": fine})
    assert read(ParquetSource("fine"))["at"].to_physical().to_list() == [1_000_000_001]
    write_int96("far", {"at": FAR})
    for paths, rejected in ((["fine", "far"], [("far", 2), ("far", 3)]), (["far", "fine"], [("fine", 1)])):
        _, errors = read_with_errors(ParquetSource(paths))
        assert errors.select("_error_file", "_error_record").rows() == rejected

    last = pa.array([dt.datetime(9999, 12, 31, 0, 0, 1)], pa.timestamp("us"))
    write_int96("both", {"id": [1], "at": last})
    second = (10**9).to_bytes(8, "little")
    Path("both").write_bytes(Path("both").read_bytes().replace(second, (10**9 + 1).to_bytes(8, "little")))
    with pytest.raises(ComponentFailed, match="column 'at' of both has both nanoseconds and dates outside"):
        read(ParquetSource("both"))
    assert read(ParquetSource("both", columns=["id"])).rows() == [(1,)]


def test_an_int96_that_overflowed_when_it_was_written_is_named():
    write_int96("1", {"at": FAR}, spark=True)
    write_int96("2", {"at": pa.array([-9_200_000_000_000_000_000], pa.timestamp("us"))}, spark=True)
    for path in ("2", "*"):
        with pytest.raises(ComponentFailed, match="column 'at' of 2 has a timestamp outside"):
            read(ParquetSource(path))


def test_rows_that_the_footer_does_not_count_are_read():
    pl.DataFrame({"id": [11, 12, 13]}).write_parquet("1")
    Path("2").write_bytes(Path("1").read_bytes().replace(b"\x16\x06\x19", b"\x16\x00\x19"))
    assert pq.read_metadata("2").num_rows == 0
    assert read(ParquetSource("2"))["id"].to_list() == [11, 12, 13]
    assert read(ParquetSource("*"))["id"].to_list() == [11, 12, 13] * 2


def test_a_decimal_of_more_than_38_digits_is_text_unless_it_is_declared():
    write_long_decimal("1")
    assert read(ParquetSource("1"))["d"].to_list() == LONG
    rows, errors = read_with_errors(ParquetSource("1", schema={"d": pl.Decimal(9, 2)}))
    assert rows["d"].to_list() == [Decimal("1.5"), 0, None] and errors["_error_record"].to_list() == [2]
    write_long_decimal("2")
    assert read(ParquetSource("*", columns=["id"])).height == 8


def test_a_geometry_is_read_as_its_well_known_binary():
    duckdb.sql("copy (select 1 as id, 'POINT (1 2)'::geometry as g) to 't' (format parquet)")
    assert read(ParquetSource("t")).rows() == duckdb.sql("select id, st_aswkb(g) from read_parquet('t')").fetchall()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: duckdb.sql("copy (select 1 as id, interval 2 day as x) to '2' (format parquet)"), "intervals"),
        (lambda: pq.write_table(pa.table({"id": [1], "x": [[Decimal("9" * 50)]]}), "2"), "no type for list"),
        (lambda: pq.write_table(pa.table({"id": [1], "x": pa.array([0], pa.timestamp("s", "-02:15"))}), "2"), "02:15"),
    ],
)
def test_a_column_that_cannot_be_read_is_named_and_stops_no_other(make, reason):
    make()
    with pytest.raises(ComponentFailed, match=f"column 'x' of 2 cannot be read: .*{reason}.*columns="):
        read(ParquetSource("2"))
    pl.DataFrame({"id": [0], "x": [0]}).write_parquet("1")
    for paths, ids in ((["2"], [1]), (["1", "2"], [0, 1]), (["2", "1"], [1, 0])):
        assert read(ParquetSource(paths, columns=["id"]))["id"].to_list() == ids


def test_an_encoding_that_polars_lacks_is_read_by_pyarrow():
    table = pa.table({"id": range(9), "code": pa.array([b"%05d" % n for n in range(9)], pa.binary(5))})
    pq.write_table(table, "1")
    pq.write_table(table, "2", use_dictionary=False, use_byte_stream_split=["code"], row_group_size=4)
    with pytest.raises(pl.exceptions.ComputeError):
        pl.read_parquet("2")
    odd = pl.col("id") % 2 == 1
    assert read(ParquetSource("*", filter=odd)).rows() == pl.from_arrow(table).filter(odd).rows() * 2


@pytest.mark.parametrize("options", [{}, {"filter": pl.col("id") % 3 == 0}, {"schema": {"id": pl.Int32}}])
def test_pyarrow_goes_on_from_the_row_where_polars_stopped(mocker, options):
    def gives_up(query, **options):
        yield query.collect()[:5]
        raise pl.exceptions.ComputeError("parquet: Not yet supported")

    pl.DataFrame({"id": range(30)}).write_parquet("t", row_group_size=4)
    expected = read(ParquetSource("t", **options))
    mocker.patch("airflow_dataflow_provider.connectors.files.parquet.reader.batches_of", gives_up)
    assert read(ParquetSource("t", **options)).equals(expected)


def test_a_page_that_makes_polars_panic_fails_the_run():
    """Its footer calls the column required, so a page with nulls has too few values."""
    table, stored = pa.table({"code": pa.array([b"abcd", None] * 500, pa.binary(4))}), io.BytesIO()
    pq.write_table(table, stored, use_dictionary=False, compression="none", store_schema=False)
    Path("2").write_bytes(stored.getvalue().replace(b"\x15\x02\x18\x04code", b"\x15\x00\x18\x04code"))
    with pytest.raises(pl.exceptions.PanicException):
        pl.read_parquet("2")
    pq.write_table(table, "1")
    for path in ("2", "*"):
        with pytest.raises(ComponentFailed, match="column 'code' of 2 is damaged"):
            read(ParquetSource(path))
