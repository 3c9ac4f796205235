"""An input with no rows, or a column with no value, passes every component and leaves the right columns."""

import threading
from datetime import date, timedelta
from decimal import Decimal

import polars as pl
import pytest

import airflow_dataflow_provider as df

X, Y, N = pl.col("x"), pl.col("y"), pl.col("n")
BLANK = pl.DataFrame({"n": [1, 2], "x": [None, None], "y": [None, None]})
FULL = pl.DataFrame({"x": ["a", "b"], "city": ["Oslo", "Rome"]})
NOTHING = pl.DataFrame()


def through(rows, *steps, **options):
    last = df.MemorySource(rows) if isinstance(rows, pl.DataFrame) else rows
    for step in steps:
        last >>= step
    out = last >> df.MemoryDestination()
    df.Dataflow(out, **options).run()
    return out.frame


def fed(component, **inputs):
    for port, rows in inputs.items():
        df.MemorySource(rows) >> component.input_port(port)
    return component


def test_a_header_alone_gives_the_columns_that_the_flow_makes(tmp_path):
    (tmp_path / "in.csv").write_text("id,ssn,qty\n")
    twice = df.CsvSource(tmp_path / "in.csv") >> df.DerivedColumn({"twice": pl.col("qty") * 2})
    df.Dataflow(twice >> df.Select(["id", "twice"]) >> df.ParquetDestination(tmp_path / "out.parquet")).run()
    assert pl.read_parquet_schema(tmp_path / "out.parquet") == {"id": pl.Null, "twice": pl.Null}


@pytest.mark.parametrize(
    "step",
    [
        df.Filter(pl.col("typo") > 0),
        df.Select(["typo"]),
        df.Sort("typo"),
        df.Aggregate({"total": pl.col("typo").sum()}),
        df.BlockTransformation(lambda rows: rows.select("typo")),
    ],
    ids=str,
)
def test_names_are_checked_without_rows_or_types(step):
    with pytest.raises(df.ComponentFailed, match="typo"):
        through(BLANK.clear(), step)


@pytest.mark.parametrize(
    ("expr", "dtype", "value"),
    [
        (X > 0, pl.Boolean, None),
        (X * 2, pl.Null, None),
        (X * Y, pl.Null, None),
        (N * X, pl.Null, None),
        (X.dt.month_end(), pl.Null, None),
        (X + pl.duration(days=N), pl.Null, None),
        (pl.concat_str(pl.selectors.by_name("x", "y").str.to_uppercase()), pl.String, None),
        (-(X.abs().round(2) ** 2) // 3, pl.Null, None),
        (X.cast(pl.Int32), pl.Int32, None),
        (X.str.strip_chars().str.to_uppercase(), pl.String, None),
        (X.str.to_date("%Y-%m-%d"), pl.Date, None),
        (X.dt.year(), pl.Int32, None),
        ((X + timedelta(days=1)).dt.hour(), pl.Int8, None),
        ((X - Y).dt.total_days(), pl.Int64, None),
        ((pl.lit(date(2026, 1, 1)) - X).dt.total_days(), pl.Int64, None),
        (X.str.contains("a") & (Y.dt.year() > 2000), pl.Boolean, None),
        (~X, pl.Null, None),
        (X.list.len(), pl.UInt32, None),
        (X.struct.field("a").str.len_chars(), pl.UInt32, None),
        (X.is_null(), pl.Boolean, True),
        (X.fill_null(0), pl.Int64, 0),
        (X.fill_null(date(2026, 1, 1)), pl.Date, date(2026, 1, 1)),
        (pl.coalesce(X, pl.lit(Decimal("1.5"))), pl.Decimal(38, 1), Decimal("1.5")),
        (pl.when(X).then(pl.lit("yes")).otherwise(pl.lit("no")), pl.String, "no"),
        (X.replace_strict({"a": "b"}, default="other"), pl.String, "other"),
        (pl.when(N > 0).then(5).otherwise(X.abs()), pl.Int64, 5),
    ],
    ids=lambda each: str(each)[:50] if isinstance(each, pl.Expr) else "",
)
def test_expressions_take_a_column_with_no_type(expr, dtype, value):
    result = through(BLANK, df.DerivedColumn({"it": expr}))
    assert (result["it"].dtype, result["it"].to_list(), result["x"].dtype) == (dtype, [value, value], pl.Null)
    assert through(BLANK.clear(), df.DerivedColumn({"it": expr}))["it"].dtype in (dtype, pl.Null)


def test_no_rows_give_no_type_that_other_rows_might_not_have():
    derived = {"filled": X.fill_null(0), "product": N * X, "flag": X > 0, "typed": N * 2}
    schema = through(BLANK.clear(), df.DerivedColumn(derived), df.Select(list(derived))).schema
    assert schema.dtypes() == [pl.Null, pl.Null, pl.Boolean, pl.Int64]
    totals = df.Aggregate({"total": X.sum(), "rows": pl.len()}, by="y")
    assert through(BLANK.clear(), totals).schema == {"y": pl.Null, "total": pl.Null, "rows": pl.Int64}


@pytest.mark.parametrize("limits", [{}, {"batch_rows": 1, "memory_limit": 64}])
def test_a_blank_column_is_aggregated_sorted_and_filtered(limits):
    totals = {"sum": X.sum(), "mean": X.mean(), "mid": X.abs().median(), "top": X.str.len_chars().max(), "n": X.count()}
    steps = df.Sort("x"), df.Distinct(["x", "n"]), df.Aggregate(totals, by="y")
    assert through(BLANK, *steps, **limits).rows() == [(None, 0, None, None, None, 0)]
    assert through(BLANK, df.Pivot("x", "n", Y.sum(), columns=["a", None]), **limits).columns == ["n", "a", "null"]
    assert through(BLANK, df.Filter(X > 0), **limits).is_empty()


@pytest.mark.parametrize("kind", [df.Join, df.MergeJoin])
@pytest.mark.parametrize("rows", [BLANK, BLANK.clear()], ids=["blank", "empty"])
def test_joins_take_a_key_with_no_type(kind, rows):
    assert through(fed(kind("x", "left"), left=rows, right=FULL)).rows() == [(*row, None) for row in rows.rows()]
    joined = through(fed(kind("x", "left"), left=FULL, right=rows), df.Sort("x"))
    assert joined.rows() == [(*row, None, None) for row in FULL.rows()]
    assert through(fed(kind("x", "full"), left=rows, right=rows.select("x"))).height == 2 * rows.height


@pytest.mark.parametrize("rows", [BLANK, BLANK.clear()], ids=["blank", "empty"])
def test_a_lookup_takes_a_key_with_no_type(rows):
    assert through(fed(df.Lookup("x", default="?"), input=rows, reference=FULL))["city"].to_list() == ["?"] * len(rows)
    assert through(fed(df.Lookup("x", ["y"], default=0), input=FULL, reference=rows))["y"].to_list() == [0, 0]


@pytest.mark.parametrize("other", [pl.DataFrame({"city": [None], "x": [None]}), FULL.clear(), NOTHING])
@pytest.mark.parametrize("sides", [("left", "right"), ("right", "left")])
def test_a_merge_takes_the_types_from_either_input(other, sides):
    merged = through(fed(df.Merge("x"), **dict(zip(sides, (FULL, other), strict=True))))
    assert merged.select("x", "city").rows() == [(None, None)] * other.height + FULL.rows()


@pytest.mark.parametrize("blank_is_first", [True, False])
def test_a_union_takes_the_type_from_whichever_input_knows_it(blank_is_first):
    blank = df.MemorySource(pl.DataFrame({"n": range(50), "x": [None] * 50, "tags": [[]] * 50}))
    typed = df.MemorySource([{"n": 50, "x": 1.5, "tags": ["a"]}])
    first, second = (blank, typed) if blank_is_first else (typed, blank)
    second.wait_for = [first]
    union = through([first, second, df.MemorySource([])] >> df.UnionAll(), batch_rows=1)
    assert union.sort("n").rows() == [*((n, None, []) for n in range(50)), (50, 1.5, ["a"])]


def test_rows_that_await_a_type_are_still_published_after_a_failure(tmp_path):
    sent = threading.Event()

    def fail():
        raise ValueError("down")

    sources = [df.MemorySource(BLANK, on_completion=sent.set), df.CustomSource(fail, wait_for=sent)]
    with pytest.raises(df.ComponentFailed, match="down"):
        df.Dataflow(sources >> df.ParquetDestination(tmp_path / "out.parquet", publish="always")).run()
    assert pl.read_parquet(tmp_path / "out.parquet").equals(BLANK)


def test_no_columns_stay_none_until_a_step_names_them_all():
    def steps():
        return df.Filter(X > 0), df.DerivedColumn({"z": Y.dt.year()}), df.Rename({"n": "m"}), df.Sort("z")

    assert through(NOTHING, *steps()).columns == []
    assert through(NOTHING, *steps(), df.Select(["m", "z"])).schema == {"m": pl.Null, "z": pl.Null}
    assert through(NOTHING, *steps(), df.Aggregate({"rows": pl.len()})).rows() == [(0,)]


def test_a_function_that_gives_no_rows_shows_only_the_columns_that_it_declares():
    def adding(**options):
        return df.RowTransformation(lambda row: {"day": date(2026, 1, 1), "z": 1}, **options)

    declared = {"columns": "n", "schema": {"day": pl.Date}}
    assert through(BLANK.clear(), adding()).columns == []
    assert through(BLANK.clear(), adding(**declared)).schema == {**BLANK.schema, "day": pl.Date}
    below = df.Rename({"n": "m"}), df.Select(["m", "z"])
    assert through(BLANK.clear(), adding(**declared), *below).columns == ["m", "z"]


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_a_function_may_leave_a_column_blank_or_fill_it_late(batch_rows):
    fill = df.RowTransformation(lambda row: row | {"x": 1.5 if row["n"] == 2 else None, "z": None})
    blank = df.Filter((Y > 0).is_null() & (pl.col("z") > 0).is_null())
    assert through(BLANK, fill, blank, batch_rows=batch_rows).rows() == [(1, None, None, None), (2, 1.5, None, None)]


def test_rows_cannot_get_the_columns_of_an_input_that_has_none():
    assert through(fed(df.Join("x", "anti"), left=FULL, right=NOTHING)).equals(FULL)
    assert through(fed(df.Join("x"), left=FULL, right=NOTHING)).columns == []
    named = fed(df.Lookup("x", ["zip"], default=None), input=FULL, reference=NOTHING)
    assert through(named).rows() == [(*row, None) for row in FULL.rows()]
    with pytest.raises(df.ComponentFailed, match=r"its right input has no rows to show its columns.*schema="):
        through(fed(df.Join("x", "left"), left=FULL, right=NOTHING))


def test_code_that_needs_a_type_passes_an_empty_input_and_is_told_of_a_blank_column():
    def shout():
        return df.BlockTransformation(lambda rows: rows.select(X.str.to_uppercase()))

    assert through(BLANK.clear(), shout()).columns == []
    with pytest.raises(df.ComponentFailed, match=r"'x' has no value to show its type.*schema="):
        through(BLANK, shout())


@pytest.mark.parametrize("rows", [NOTHING, BLANK.clear(), BLANK], ids=["nothing", "empty", "blank"])
@pytest.mark.parametrize("kind", [df.CsvDestination, df.JsonDestination, df.ParquetDestination, df.ExcelDestination])
def test_every_file_is_written(tmp_path, kind, rows):
    result = df.Dataflow(df.MemorySource(rows) >> kind(tmp_path / "out.xlsx", name="file")).run()
    assert result["file"].rows_written == rows.height
    assert (tmp_path / "out.xlsx").exists()


def test_the_files_of_empty_blank_and_full_days_read_as_one(tmp_path):
    days = {"0.json": "[]", "1.csv": "id,qty\n", "2.csv": "id,qty\n2,\n", "3.csv": "id,qty\n3,1.5\n"}
    for name, text in days.items():
        (tmp_path / name).write_text(text)
        source = (df.CsvSource if name.endswith("csv") else df.JsonSource)(tmp_path / name)
        total = source >> df.DerivedColumn({"total": pl.col("id") * pl.col("qty")})
        df.Dataflow(total >> df.ParquetDestination(tmp_path / f"{name}.parquet")).run()
    assert through(df.ParquetSource(tmp_path / "*.parquet")).rows() == [(2, None, None), (3, 1.5, 4.5)]
