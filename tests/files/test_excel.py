import datetime as dt
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

from airflow_dataflow_provider import ComponentFailed, ExcelDestination, ExcelSource, Filter
from airflow_dataflow_provider.connectors.files.excel import limits as excel_limits
from airflow_dataflow_provider.connectors.files.excel import survey as excel_survey
from tests.files.helpers import read, read_with_errors, write, write_with_errors

openpyxl = pytest.importorskip("openpyxl")
xlsxwriter = pytest.importorskip("xlsxwriter")
pytest.importorskip("fastexcel")

XLS = Path(__file__).parent / "data"
"""Gnumeric wrote cells.xls and own_format.xls, and xlwt wrote uncalculated.xls."""
TABLE = [["id", "name", "price"], [1, "a", 1.5], [2, "b", 2]]


def workbook(rows, name="t.xlsx", change=None, **options):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if change:
        change(book)
    book.save(name)
    return ExcelSource(name, **options)


def column(*values, **options):
    return read(workbook([["v"], *([each] for each in values)], **options))["v"]


@pytest.mark.parametrize(
    "rows",
    [
        TABLE,
        [["Sales report"], [], *TABLE],
        [[], [], *([None, None, *row] for row in TABLE)],
        [TABLE[0], [], TABLE[1], [" ", None, ""], TABLE[2], []],
        [[" id ", "name", None, "price "], [1, "a", None, 1.5], [2, "b", None, 2]],
        [TABLE[0], ["1", "a", "1.5"], [2, "b", "2"]],
    ],
    ids=["clean", "title", "offset", "blank rows", "blank column", "numbers as text"],
)
def test_untidy_sheets_give_the_clean_table(rows):
    assert read(workbook(rows)).equals(pl.DataFrame({"id": [1, 2], "name": ["a", "b"], "price": [1.5, 2.0]}))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2**53 - 1], pl.Int64),
        ([0.1234567890123, 1e-12, 1e25, 3], pl.Float64),
        ([1.5, 1e-12], pl.Float64),
        ([1.5, 1e25], pl.Float64),
        (["007", "1.50"], pl.String),
        ([True, False], pl.Boolean),
        (["00123", "NA", "NULL", "1E5"], pl.String),
        ([dt.date(2026, 1, 2), dt.date(1900, 1, 1)], pl.Date),
        ([dt.datetime(2026, 1, 2), dt.datetime(2026, 1, 2, 3, 4, 5, 678000)], pl.Datetime),
        ([dt.time(0), dt.time(3, 4, 5)], pl.Time),
        ([dt.timedelta(hours=3), dt.timedelta(hours=36)], pl.Duration),
    ],
)
def test_cells_keep_their_values(values, dtype):
    found = column(*values)
    assert (found.dtype, found.to_list()) == (dtype, values)


def test_a_mixed_column_is_text_with_every_digit():
    values = column(1, 0.1234567890123, True, dt.date(2026, 1, 2), "1.50")
    assert values.to_list() == ["1", "0.1234567890123", "true", "2026-01-02", "1.50"]


def test_late_cells_are_kept_or_rejected_but_never_null():
    rows = [["text", "fraction", "country", "day", "ratio"]] + [[1, 1, "DE", dt.date(2026, 1, 2), 1.5]] * 1100
    rows += [["A17", 1.75, "NA", "tbd", 2], [1, 1, "DE", "x", "#DIV/0!"]]
    found, errors = read_with_errors(workbook(rows))
    assert found.row(-1) == ("A17", 1.75, "NA", "tbd", 2.0)
    facts = errors.select("_error_file", "_error_record", "_error_column", "_error_raw")
    raw = '{"text": "1", "fraction": "1", "country": "DE", "day": "x", "ratio": "#DIV/0!"}'
    assert facts.rows() == [("t.xlsx", 1102, "ratio", raw)]
    assert "holds the error #DIV/0!" in errors["_error_message"].item()


def test_an_error_cell_can_be_null_or_text():
    assert column(1, "#N/A", null_values="#N/A").to_list() == [1, None]
    assert column(1, "#N/A", schema={"v": str}).to_list() == ["1", "#N/A"]


def test_spelling_options_apply_to_text_cells_alone():
    assert column(1.234, "1.234,5", thousands=".").to_list() == [1.234, 1234.5]
    assert column(1.234, "2,5", schema={"v": float}).to_list() == [1.234, 2.5]
    days = column(dt.date(2026, 1, 2), "01/02/2026", date_format="%d/%m/%Y")
    assert days.to_list() == [dt.date(2026, 1, 2), dt.date(2026, 2, 1)]
    with pytest.raises(ComponentFailed, match="date_format"):
        column("01/02/2026", schema={"v": pl.Date})


def test_schema_wins_but_rounds_nothing():
    source = workbook(
        [["Net ", "x"], [1.1 * 3 + 1e-15, 1], [1.005, 2]], schema={"net": pl.Decimal(9, 2)}, columns=["net"]
    )
    rows, errors = read_with_errors(source)
    assert (rows.to_dicts(), errors["_error_record"].to_list()) == ([{"net": Decimal("3.30")}], [2])


def test_header_options():
    assert read(workbook(TABLE, header=False, skip_rows=2)).to_dicts() == [
        {"column_1": 2, "column_2": "b", "column_3": 2}
    ]
    assert read(workbook([["a", "a", None], [1, 2, 3]])).to_dicts() == [{"a": 1, "a_2": 2, "column_3": 3}]
    assert read(workbook(TABLE[:1])).shape == (0, 3)
    assert read(workbook(TABLE[:1]) >> Filter(pl.col("price") > 1)).is_empty()
    with pytest.raises(ComponentFailed, match="is empty"):
        read(workbook([]))


def test_skip_rows_settles_whether_a_lone_name_is_a_title():
    rows = [["id"], ["a", "b", "c"], ["d", "e", "f"]]
    with pytest.raises(ComponentFailed, match="skip_rows="):
        read(workbook(rows))
    assert read(workbook(rows, skip_rows=0)).columns == ["id", "column_2", "column_3"]
    assert read(workbook(rows, skip_rows=1)).to_dicts() == [{"a": "d", "b": "e", "c": "f"}]


def test_choosing_a_sheet():
    def add_sheets(book):
        for title in ("Hidden", "Sales"):
            book.create_sheet(title).append([title])
        book["Hidden"].sheet_state = "hidden"

    for sheet, name in ((None, "Sales"), ("sales", "Sales"), (1, "Hidden")):
        assert read(workbook([], change=add_sheets, sheet=sheet)).columns == [name]
    with pytest.raises(ComponentFailed, match=r"no sheet 'Costs'\. Its sheets are: 'Sheet', 'Hidden', 'Sales'"):
        read(ExcelSource("t.xlsx", sheet="Costs"))


def test_a_cover_sheet_is_not_taken_for_the_table():
    with pytest.raises(ComponentFailed, match=r"'Sheet', may be only a cover for 'Data'.* sheet="):
        read(workbook([["Monthly export"]], change=lambda book: book.create_sheet("Data").append(["a", "b"])))


def test_workbooks_are_matched_by_name():
    workbook([["a", "b"]], "0.xlsx")
    workbook([["a", "b"], [1, "x"]], "1.xlsx")
    workbook([["B", "a"], [7, 2], ["z", 1.75]], "2.xlsx")
    rows, errors = read_with_errors(ExcelSource("*.xlsx"))
    assert rows.rows() == [(1, "x"), (2, "7")] and "schema=" in errors["_error_message"].item()
    workbook([["a", "b", "c"], [1, 2, 3]], "2.xlsx")
    with pytest.raises(ComponentFailed, match=r"2\.xlsx has a column 'c'"):
        read(ExcelSource("*.xlsx"))


def test_a_formula_with_no_result_is_not_read_as_null():
    with pytest.raises(ComponentFailed, match=r"cell A3 .* never calculated"):
        column(1, "=1+1")


def test_the_zero_that_a_library_puts_for_a_result_is_not_read():
    def formulas(*results):
        with xlsxwriter.Workbook("t.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write(0, 0, "v")
            for row, result in enumerate(results, 1):
                sheet.write_formula(row, 0, f"={row}-1", None, *result)
        return read(ExcelSource("t.xlsx"))["v"].to_list()

    assert formulas([0], [1]) == [0, 1]
    with pytest.raises(ComponentFailed, match=r"cell A2 .* never calculated"):
        formulas([], [])


def test_an_xls_workbook_is_read_like_any_other():
    assert read(ExcelSource(XLS / "cells.xls", null_values="#DIV/0!")).to_dict(as_series=False) == {
        "id": [1, 2**53 - 1],
        "price": [0.1234567890123, 19.99],
        "zip": ["00123", "Zoë 🙂"],
        "flag": [True, False],
        "day": [dt.date(2026, 1, 2), None],
        "at": [dt.datetime(2026, 1, 2, 3, 4, 5), dt.datetime(2026, 1, 2)],
        "time": [dt.time(3, 4, 5), dt.time(0)],
        "span": [dt.timedelta(hours=36), dt.timedelta(hours=3)],
        "third": [1 / 3, 2],
        "label": ["007", ""],
        "ratio": [1.5, None],
    }
    _, errors = read_with_errors(ExcelSource(XLS / "cells.xls"))
    assert errors.select("_error_record", "_error_column").rows() == [(2, "ratio")]
    assert read(ExcelSource(XLS / "cells.xls", sheet="costs")).to_dicts() == [{"cost": 5}]


@pytest.mark.parametrize(
    ("name", "cut", "message"),
    [
        ("uncalculated.xls", None, r"cell B2 .* never calculated"),
        ("own_format.xls", None, "cannot be told from dates"),
        ("cells.xls", 600, "damaged"),
        ("cells.xls", -600, "damaged"),
    ],
)
def test_an_xls_workbook_that_would_be_misread_is_refused(name, cut, message):
    Path("t.xls").write_bytes((XLS / name).read_bytes()[:cut])
    with pytest.raises(ComponentFailed, match=message):
        read(ExcelSource("t.xls"))


def test_numbers_are_as_exact_in_a_sheet_too_large_to_load_twice_at_once(monkeypatch):
    monkeypatch.setattr(excel_survey, "_SMALL_BYTES", 0)
    assert column(0.1234567890123, "1.50", "x").to_list() == ["0.1234567890123", "1.50", "x"]


def test_workbooks_past_the_limits_are_refused(monkeypatch):
    with pytest.raises(ComponentFailed, match="1,048,576 rows and 16,384 columns"):
        read(workbook(TABLE, change=lambda book: book.active.cell(1_048_576, 16_384, "stray")))
    formatted = workbook(TABLE, change=lambda book: setattr(book.active["XFD1048576"], "number_format", "0.0"))
    assert read(formatted).height == 2
    with zipfile.ZipFile("t.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", " " * 10**6)
    monkeypatch.setattr(excel_limits, "MAX_UNPACKED_BYTES", 10**6)
    with pytest.raises(ComponentFailed, match="unpacks to more than"):
        read(ExcelSource("t.xlsx"))


@pytest.mark.parametrize("cut", [slice(0), slice(-200), slice(100, None)])
def test_a_broken_workbook_is_named(cut):
    source = workbook(TABLE)
    Path("t.xlsx").write_bytes(Path("t.xlsx").read_bytes()[cut])
    with pytest.raises(ComponentFailed, match=r"t\.xlsx is empty, damaged"):
        read(source)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastexcel", None)
    with pytest.raises(ComponentFailed, match=r"pip install .*\[excel\]"):
        read(workbook(TABLE))


def test_text_stays_text():
    texts = ["=1+1", "{=A1}", "+1", "#N/A", "https://example.com", "<r>&amp;</r>", " a\r\nb\t", "🙂"]
    escaped = ["\x00\x1b", "_x0041_", "_x0041_x0042_"]
    write(pl.DataFrame({"=name": texts + escaped}), ExcelDestination("t.xlsx", sheet="<P&L>"))
    cells = openpyxl.load_workbook("t.xlsx")["<P&L>"]["A"]
    assert {cell.data_type for cell in cells} == {"s"}
    assert [cell.value for cell in cells[: -len(escaped)]] == ["=name", *texts]
    assert read(ExcelSource("t.xlsx"))["=name"].to_list() == texts + escaped


def test_values_are_native_where_exact_and_else_text():
    rows = pl.DataFrame(
        {
            "int": [-999_999_999_999_999, 2**63 - 1],
            "float": [0.1 + 0.2, float("inf")],
            "money": [Decimal("1.50"), Decimal("12345678901234567.89")],
            "flag": [True, False],
            "day": [dt.date(2026, 1, 2), dt.date(1850, 1, 2)],
            "at": [dt.datetime(2026, 1, 2, 3, 4, 5, 678000), dt.datetime(2026, 1, 2, 3, 4, 5, 678901)],
            "utc": [dt.datetime(2026, 1, 2, tzinfo=dt.UTC), None],
            "time": [dt.time(3, 4), dt.time(3, 4, 5, 6)],
            "span": [dt.timedelta(hours=36), None],
        }
    )
    write(rows, ExcelDestination("t.xlsx"))
    _, native, text = openpyxl.load_workbook("t.xlsx").active.values
    assert native[:6] == (-999_999_999_999_999, 0.1 + 0.2, 1.5, True, dt.datetime(2026, 1, 2), rows["at"][0])
    assert native[7:] == rows.row(0)[7:]
    assert text[:5] == (str(2**63 - 1), "inf", "12345678901234567.89", False, "1850-01-02")
    assert read(ExcelSource("t.xlsx")).rows() == rows.rows()


def test_what_a_sheet_cannot_hold_is_refused():
    rows = pl.DataFrame({"text": ["é" * 32_767, "x" * 32_768, "🙂" * 16_384, None]})
    assert write_with_errors(rows, ExcelDestination("t.xlsx"))["_error_record"].to_list() == [2, 3]
    with pytest.raises(ComponentFailed, match="1,048,575 rows"):
        write(pl.select(a=pl.repeat(True, 1_048_576)), ExcelDestination("t.xlsx"), batch_rows=2_000_000)
    with pytest.raises(ComponentFailed, match="cannot hold column 'a'"):
        write(pl.DataFrame({"a": [[1]]}), ExcelDestination("t.xlsx"))
    with pytest.raises(ComponentFailed, match="cannot name a sheet"):
        write(rows, ExcelDestination("t.xlsx", sheet="a/b"))
    assert read(ExcelSource("t.xlsx")).item() == "é" * 32_767


def test_the_totals_that_a_table_declares_are_not_data():
    with xlsxwriter.Workbook("t.xlsx") as book:
        columns = [
            {"header": "item", "total_string": "Total"},
            {"header": "n", "total_function": "sum", "total_value": 3},
        ]
        book.add_worksheet().add_table("C2:D5", {"data": [["a", 1], ["b", 2]], "total_row": True, "columns": columns})
    assert read(ExcelSource("t.xlsx")).rows() == [("a", 1), ("b", 2)]


def test_parts_may_be_named_with_backslashes():
    expected = read(workbook(TABLE))
    with zipfile.ZipFile("t.xlsx") as usual, zipfile.ZipFile("odd.xlsx", "w") as odd:
        for name in usual.namelist():
            odd.writestr(name.replace("/", "\\"), usual.read(name))
    assert read(ExcelSource("odd.xlsx")).equals(expected)
