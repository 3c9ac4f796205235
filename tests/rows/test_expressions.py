import operator
import random
import threading
from decimal import Decimal

import duckdb
import polars as pl
import polars.selectors as cs
import pytest
from polars import col
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import (
    ComponentFailed,
    ConditionalSplit,
    DataflowError,
    DerivedColumn,
    Filter,
    InvalidFlow,
    MemorySource,
    Validate,
)
from airflow_dataflow_provider.expressions import exact
from tests.rows.helpers import through, with_errors

TAKERS = [
    Filter,
    lambda expr: DerivedColumn({"x": expr}),
    lambda expr: ConditionalSplit({"x": expr}),
    lambda expr: Validate({"x": expr}),
]
ROW = pl.DataFrame(
    [
        pl.Series("price", [Decimal("1.05")]),
        pl.Series("rate", [Decimal("0.19")]),
        pl.Series("fine", [Decimal("0." + "1" * 20)]),
        pl.Series("i8", [100], pl.Int8),
        pl.Series("least", [-128], pl.Int8),
        pl.Series("i32", [2_000_000_000], pl.Int32),
        pl.Series("u8", [3], pl.UInt8),
        pl.Series("u32", [2**32 - 1], pl.UInt32),
        pl.Series("u64", [3], pl.UInt64),
        pl.Series("f32", [1.5], pl.Float32),
        pl.Series("items", [[100, 100]], pl.List(pl.Int8)),
        pl.Series("pair", [{"x": 100}], pl.Struct({"x": pl.Int8})),
        pl.Series("text", ["23:00"]),
    ]
)


def value_of(expr):
    return through(ROW, DerivedColumn({"x": expr}))["x"].to_list()[0]


@pytest.mark.parametrize("build", TAKERS)
def test_plain_text_is_refused(build):
    with pytest.raises(InvalidFlow, match=r"pl\.col.*pl\.lit.*pl\.sql_expr"):
        build("quantity > 0")


def test_a_function_in_an_expressions_place_names_the_component_for_it():
    with pytest.raises(InvalidFlow, match="RowTransformation"):
        Filter(lambda row: True)


@pytest.mark.parametrize("build", TAKERS)
@pytest.mark.parametrize(
    "expr", [col("a").cum_sum(), col("a") - col("a").mean(), col("a").shift(), col("a").sum().over("b"), pl.len()]
)
def test_looking_at_other_rows_is_refused_when_built(build, expr):
    with pytest.raises(InvalidFlow, match="BlockTransformation"):
        build(expr > 0)


@pytest.mark.parametrize(
    ("expr", "advice"),
    [
        (col("items").explode(), "RowMultiplication"),
        (col("i8").drop_nulls(), "Filter"),
        (col("text").str.to_date(), "DataConversion"),
        (col("i8").map_batches(lambda values: values), "BatchTransformation"),
        (pl.sql_expr("i8 * 2 - sum(i8)"), "Aggregate"),
        (col("i8").is_in(col("least").implode()), "BlockTransformation"),
        (col("i8").is_in(pl.Series([1, 2]).implode()).cum_sum(), "BlockTransformation"),
        (col("i8") + pl.lit(pl.Series([1, 2])), "BlockTransformation"),
        (cs.integer() + 1, "one is needed"),
        (col("absent"), "no column 'absent'"),
    ],
)
def test_a_refusal_says_what_to_do(expr, advice):
    with pytest.raises(DataflowError, match=advice):
        value_of(expr)


@pytest.mark.parametrize("allowed", [[100, 5], pl.Series([100, 5]).implode(), pl.lit(pl.Series([100, 5])).implode()])
def test_a_constant_collection_is_not_another_row(allowed):
    assert through({"a": [1, 5, 100]}, Filter(col("a").is_in(allowed)), batch_rows=2)["a"].to_list() == [5, 100]


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (col("i8") * col("i8"), 10_000),
        (col("i8") + col("i8"), 200),
        (col("i8") * 1000, 100_000),
        (col("u8") - 5, -2),
        (col("u64") - 5, -2),
        (col("u32") + 1, 2**32),
        (col("i32") * col("i32"), 4 * 10**18),
        (-col("least"), 128),
        (col("least").abs(), 128),
        (col("least") // -1, 128),
        (col("i8") ** 3, 10**6),
        (col("i8") ** col("u8"), 10**6),
        (col("text").str.to_time("%H:%M").dt.hour() * 3600, 82_800),
        (col("text").str.len_chars() - 6, -1),
        (pl.when(col("u8") > 0).then(col("i8")).otherwise(0) * 2, 200),
        (col("i8").cast(pl.Int16) * 1000, 100_000),
        (pl.sum_horizontal("i8", "i8", "i8"), 300),
        (pl.sum_horizontal(cs.by_name("i8", "f32") * 2), 203.0),
        (pl.nth(3) * 2, 200),
        (col("items") * 2, [200, 200]),
        (col("items").list.eval(pl.element() * 2), [200, 200]),
        (col("pair").struct.with_fields(pl.field("x") * 2), {"x": 200}),
        (col("i8").map_elements(lambda value: min(value, 100), return_dtype=pl.Int8) * 2, 200),
        (pl.sql_expr("i8 * i8 + price * rate"), Decimal("10000.1995")),
        (col("i8") * 2 + float("inf"), float("inf")),
        (col("price") * col("rate"), Decimal("0.1995")),
        (col("price") * 0.19, Decimal("0.1995")),
        (col("price") * (1 - col("rate")) * (1 + col("rate")), Decimal("1.012095")),
        (col("price") / 100, Decimal("0.0105")),
        (col("price") / col("rate"), Decimal("5.526315789474")),
        (1 / col("rate"), Decimal("5.263157894737")),
        (col("price") * (1 / 3), pytest.approx(0.35)),
    ],
    ids=str,
)
def test_arithmetic_is_exact(expr, expected):
    assert value_of(expr) == expected


@pytest.mark.parametrize("expr", [col("i32") * col("i32") * col("i8"), col("u32") * col("u32"), col("i8") ** 30])
def test_what_outgrows_64_bits_fails(expr):
    with pytest.raises(ComponentFailed, match="i64"):
        value_of(expr)


def test_a_product_with_too_many_places_is_refused():
    with pytest.raises(ComponentFailed, match="40 decimal places"):
        value_of(col("fine") * col("fine"))


def test_a_condition_is_exact_too():
    assert through(ROW, Filter((col("u8") - 5 < 0) & (col("price") * col("rate") < Decimal("0.2")))).height == 1


def test_copied_columns_keep_their_types():
    derived = {"copy": col("i8"), "money": col("price"), "least_of": pl.min_horizontal("i8", "least")}
    frame = through(ROW, DerivedColumn({**derived, "square": col("i8") * col("i8"), "tax": col("price") * col("rate")}))
    assert_frame_equal(frame.drop("square", "tax"), ROW.with_columns(**derived))


def test_sums_do_not_wrap():
    frame = pl.DataFrame([pl.Series("narrow", [2**31 - 1] * 2, pl.Int32), pl.Series("wide", [2**62] * 2)])
    assert frame.select(exact(col("narrow").sum(), frame.schema)).item() == 2**32 - 2
    with pytest.raises(pl.exceptions.InvalidOperationError):
        frame.select(exact(col("wide").sum(), frame.schema))


def test_a_function_that_cannot_be_pickled_works_on_its_own():
    lock = threading.Lock()
    locked = col("i8").map_elements(lambda value: [lock, value][1], return_dtype=pl.Int8)
    assert value_of(locked) == 100
    with pytest.raises(InvalidFlow, match="RowTransformation"):
        value_of(locked * 2)


def test_a_long_chain_works_and_an_endless_one_is_refused():
    assert value_of(sum([col("i8")] * 200)) == 20_000
    with pytest.raises(InvalidFlow, match="sum_horizontal"):
        exact(sum([col("i8")] * 1500), ROW.schema)


@pytest.mark.parametrize("seed", range(3))
def test_random_arithmetic_agrees_with_duckdb(seed):
    rng = random.Random(seed)
    ranges = {pl.Int8: (-128, 127), pl.UInt8: (0, 255), pl.Int16: (-(2**15), 2**15 - 1), pl.UInt16: (0, 2**15)}
    columns = [pl.Series(str(t), [*ends, *(rng.randint(*ends) for _ in range(8))], t) for t, ends in ranges.items()]
    columns += [pl.Series(f"d{s}", [Decimal(rng.randint(-9999, 9999)).scaleb(-s) for _ in range(10)]) for s in (1, 3)]
    frame = pl.DataFrame(columns)

    def tree(depth):
        if not depth:
            name = rng.choice(frame.columns)
            return col(name), f"{name}::DECIMAL(38, {getattr(frame[name].dtype, 'scale', 0)})"
        (left, left_sql), (right, right_sql) = tree(depth - 1), tree(depth - 1)
        sign, apply = rng.choice([("+", operator.add), ("-", operator.sub), ("*", operator.mul)])
        return apply(left, right), f"({left_sql} {sign} {right_sql})"

    trees = [tree(2) for _ in range(40)]
    ours = through(frame, DerivedColumn({f"x{n}": expr for n, (expr, _) in enumerate(trees)})).drop(frame.columns)
    assert ours.rows() == duckdb.sql(f"SELECT {', '.join(sql for _, sql in trees)} FROM frame").fetchall()


@pytest.mark.parametrize("batch_rows", [2, None])
def test_a_row_on_which_an_expression_fails_is_rejected_alone(batch_rows):
    rows = MemorySource({"text": ["1", "x", "3", "4", "5"], "by": [Decimal(n) for n in (1, 1, 1, 0, 2)]})
    derive = DerivedColumn({"number": col("text").cast(pl.Int64), "share": 1 / col("by")})
    outcome = with_errors(rows, derive, batch_rows=batch_rows)
    assert outcome.frame["number"].to_list() == [1, 3, 5]
    assert outcome.errors.select("text", "_error_record", "_error_column").rows() == [
        ("x", 2, "number"),
        ("4", 4, "share"),
    ]


def test_a_wrong_type_fails_the_run_and_rejects_no_row():
    with pytest.raises(ComponentFailed, match="InvalidOperationError"):
        with_errors(MemorySource({"text": ["a", "b"]}), DerivedColumn({"x": col("text") * 2}))


@pytest.mark.parametrize(
    "condition",
    [
        pl.col("day") == "{{ ds }}",
        pl.col("day").is_in(["x", "day {{params.day}}"]),
        pl.sql_expr("day >= '{{ macros.ds_add(ds, -7) }}'"),
    ],
)
def test_an_airflow_template_in_an_expression_is_refused(condition):
    with pytest.raises(InvalidFlow, match="expressions are not templated"):
        Filter(condition)


def test_other_braces_in_an_expression_are_text():
    rows = pl.DataFrame({"text": ["{{ name }}", "{{ ds }}", "other"]})
    wanted = (pl.col("text") == "{{ name }}") | (pl.col("text") == pl.lit("{") + "{ ds }}")
    assert through(rows, Filter(wanted))["text"].to_list() == ["{{ name }}", "{{ ds }}"]


@pytest.mark.filterwarnings("ignore:Comparisons with None")
@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.gt])
def test_a_comparison_with_none_names_is_null(compare):
    with pytest.raises(InvalidFlow, match=r"Use is_null\(\)"):
        through(ROW, Filter(compare(col("i8"), None)))
