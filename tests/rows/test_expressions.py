import functools
import io
import itertools
import operator
import random
import re
import threading
from datetime import date, datetime, timedelta
from decimal import Decimal

import duckdb
import msgspec
import polars as pl
import polars.selectors as cs
import pytest
from polars import col
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import (
    Aggregate,
    ComponentFailed,
    ConditionalSplit,
    DataflowError,
    DerivedColumn,
    Filter,
    InvalidFlow,
    MemorySource,
    Validate,
)
from airflow_dataflow_provider.compute.expressions import Exact, tree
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
        (col("i8").sqrt() + (col("i8") * 10).cbrt(), pytest.approx(20)),
        (col("price").sqrt(), pytest.approx(1.05**0.5)),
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
    with pytest.raises(ComponentFailed, match="i128"):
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


LARGE = pl.DataFrame(
    [
        pl.Series("big", [2**62] * 3),
        pl.Series("least", [-(2**63)] * 3),
        pl.Series("i32", [2**31 - 1] * 3, pl.Int32),
        pl.Series("u64", [2**64 - 1] * 3, pl.UInt64),
        pl.Series("i128", [2**126] * 3, pl.Int128),
        pl.Series("items", [[2**62, 2**62]] * 3),
        pl.Series("pair", [{"x": 2**62}] * 3),
        pl.Series("late", [datetime(2200, 1, 1)] * 3, pl.Datetime("ns")),
        pl.Series("long", [timedelta(days=60_000)] * 3, pl.Duration("ns")),
    ]
)


@pytest.mark.parametrize(
    "expr",
    [
        *(col("big") * 4, col("big") + col("big"), col("least") - 1, col("big") * col("i32"), col("big") ** 4),
        *(-col("least"), col("least").abs(), col("least") // -1, 2 ** (col("big") // 2**56), pl.lit(2) ** 70),
        *(col("u64") + 1, col("u64") * col("u64"), col("u64") * -1, col("i128") * 4, col("i128") + col("i128")),
        *(pl.sum_horizontal("big", "big"), pl.sql_expr("big * 4"), col("big").fill_null(0) * 4, pl.nth(0) * 4),
        *(col("items").list.sum(), col("items") * 4, col("items").list.eval(pl.element() * 4), col("pair") * 4),
        *(
            col("late") + col("long"),
            col("long") * 2,
            col("long") * 2.5,
            col("long") / 0.4,
            pl.from_epoch("big", "s"),
            pl.duration(days="i32"),
        ),
        *(col("big").sum(), col("big").product(), col("big").dot("big"), col("big").cum_sum().last()),
        *((col("big") * 4).max(), col("big").max() - col("least").min(), col("long").sum(), col("i128").sum()),
    ],
    ids=str,
)
def test_an_overflow_is_an_error(expr):
    with pytest.raises(ComponentFailed, match="does not fit its integer type"):
        through(LARGE, Aggregate({"x": expr}))


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (col("big") - 1 + col("big"), 2**63 - 1),
        (-col("big") * 2, -(2**63)),
        (col("u64") - col("u64"), 0),
        (col("u64") // 2, 2**63 - 1),
        (col("u64") + col("big"), 2**64 - 1 + 2**62),
        (col("big").cast(pl.Int128) * col("big"), 2**124),
        (pl.when(col("big") < 9).then(col("big") * 4).otherwise(0), 0),
        (pl.mean_horizontal("big", "big", "big"), 2.0**62),
        (col("late") - col("long"), datetime(2200, 1, 1) - timedelta(days=60_000)),
        (col("late").dt.offset_by("60y"), datetime(2260, 1, 1)),
        (pl.duration(seconds="i32", days=1), timedelta(days=1, seconds=2**31 - 1)),
        (pl.lit(date(2201, 1, 1)) - col("late"), timedelta(days=365)),
        (col("i32").sum(), 3 * (2**31 - 1)),
        (col("big").cast(pl.Int128).sum(), 3 * 2**62),
    ],
    ids=str,
)
def test_a_result_near_the_limit_is_exact(expr, expected):
    assert LARGE.select(Exact(expr, LARGE.schema).on(LARGE))[0, 0] == expected


@pytest.mark.parametrize("expr", [col("late").dt.offset_by("99y"), pl.lit(date(9999, 12, 31)) - col("late")], ids=str)
def test_a_time_past_the_last_nanosecond_is_an_error(expr):
    with pytest.raises(ComponentFailed, match=r"to `datetime\[ns\]` failed"):
        through(LARGE, DerivedColumn({"x": expr}))


@pytest.mark.parametrize("component", [Filter(col("big") * 4 == 0), Validate({"x": col("big") * 4 == 0})], ids=str)
def test_an_overflow_in_a_condition_fails_the_run(component):
    with pytest.raises(ComponentFailed, match="i128"):
        through(LARGE, component)


def test_random_64_bit_arithmetic_is_pythons_or_an_error():
    rng = random.Random(0)
    for _ in range(300):
        values = {name: rng.choice([1, -1]) * rng.randrange(1, 2 ** rng.choice([3, 31, 32, 62, 63])) for name in "abc"}
        frame = pl.DataFrame([values, dict.fromkeys(values), dict.fromkeys(values, 1)])
        first, second = rng.choices([operator.add, operator.sub, operator.mul, operator.floordiv], k=2)
        steps = [step := first(values["a"], values["b"]), second(step, values["c"])]
        expr = Exact(second(first(col("a"), col("b")), col("c")), frame.schema).on(frame)
        try:
            assert frame.select(expr)[0, 0] == steps[-1]
        except pl.exceptions.InvalidOperationError:
            assert not all(-(2**63) <= step < 2**63 for step in steps)


def test_a_row_that_overflows_is_rejected_alone():
    outcome = with_errors(MemorySource({"n": [3, 2**32, -5]}), DerivedColumn({"square": col("n") * col("n")}))
    assert outcome.frame["square"].to_list() == [9, 25]
    assert outcome.errors.select("n", "_error_column").rows() == [(2**32, "square")]


def test_a_function_that_cannot_be_pickled_works_on_its_own():
    lock = threading.Lock()
    locked = col("i8").map_elements(lambda value: [lock, value][1], return_dtype=pl.Int8)
    assert value_of(locked) == 100
    with pytest.raises(InvalidFlow, match="RowTransformation"):
        value_of(locked * 2)


def test_a_long_chain_works_and_an_endless_one_is_refused():
    assert value_of(sum([col("i8")] * 200)) == 20_000
    near_the_limit = {"wide": sum([col("big"), -col("big")] * 90), "wider": sum([col("i128"), -col("i128")] * 20)}
    assert through(LARGE, DerivedColumn(near_the_limit)).select("wide", "wider").row(0) == (0, 0)
    for depth in (201, 1500):
        with pytest.raises(InvalidFlow, match=r"over 200 levels.*sum_horizontal"):
            Exact(sum([col("i8")] * depth), ROW.schema)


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
    with pytest.raises(InvalidFlow, match="Write templated"):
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


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (col("price") * (1 - 0.07), "0.9765"),
        (col("price") * (1 - 0.93), "0.0735"),
        (col("price") * (1 - 0.9999), "0.000105"),
        (col("price") * (1234567.89 * 1.1), "1425925.91295"),
        (col("price") * (1 - pl.lit(0.07)), "0.9765"),
        (col("price") * -pl.lit(0.07), "-0.0735"),
        (col("price") * pl.when(col("u8") > 1).then(0.07).otherwise(0.19), "0.0735"),
        (col("u8") * 0.1 * col("price"), "0.315"),
        (col("price") + 12345678901234.56, "12345678901235.61"),
        (col("price") % 0.1, "0.05"),
        (col("price").fill_null(0.0), "1.05"),
        (pl.when(col("u8") > 9).then(col("price")).otherwise(0.125), "0.125"),
        (pl.coalesce("price", 0.5) * 0.19, "0.1995"),
        (pl.max_horizontal("price", 1.1), "1.1"),
        (pl.sum_horizontal("price", 0.1), "1.15"),
    ],
    ids=str,
)
def test_money_stays_decimal(expr, expected):
    assert type(value := value_of(expr)) is Decimal
    assert value == Decimal(expected)


@pytest.mark.parametrize(
    ("floats", "expected"),
    [([1.05], True), ([2.0, None, 1.05], True), ([1.051, 1.049], False), ([1 / 3, 1.05], True), ([1 / 3], False)],
)
def test_a_decimal_is_found_among_floats(floats, expected):
    assert value_of(col("price").is_in(floats)) is expected
    assert value_of(col("price").is_in(pl.Series(floats).implode())) is expected


@pytest.mark.parametrize(("divisor", "expected"), [(2.5, timedelta(days=4)), (0.0, None)])
def test_a_duration_divides_by_a_float(divisor, expected):
    assert value_of(pl.lit(timedelta(days=10)) / divisor) == expected


def test_a_decimal_is_compared_with_the_constant_that_was_meant():
    assert value_of((col("rate") == 1 - 0.81) & col("rate").is_between(1.19 - 1, 1 - 0.81))


@pytest.mark.parametrize("factor", [1e-20, 100 / 3, float("inf"), col("f32"), col("f32") * 0.5], ids=str)
def test_a_float_that_is_no_short_decimal_stays_a_float(factor):
    assert value_of(col("price") * factor) == ROW.select(col("price") * factor).item()


def test_a_list_can_be_filtered():
    rows, large = {"items": [[1, 2, 3], [2**62]], "": [1, 2]}, col("items").list.filter(pl.element() > 1)
    assert through(rows, DerivedColumn({"x": large}))["x"].to_list() == [[2, 3], [2**62]]
    assert through(rows, Filter(large.list.len() == col("") + 1))[""].to_list() == [1]
    assert through(rows, Aggregate({"x": large.list.len().sum()})).item() == 3
    with pytest.raises(ComponentFailed, match="does not fit its integer type"):
        through(rows, DerivedColumn({"x": col("items").list.filter(pl.element() * 4 > 1)}))


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize(
    "expr",
    [
        *(col("long") + col("long"), -col("long") - col("long"), col("start") + col("long") + col("long")),
        *(pl.concat_list("long", "long").list.sum(), col("long").sum()),
    ],
    ids=str,
)
def test_a_sum_of_durations_cannot_wrap(expr, unit):
    def rows(count):
        return pl.DataFrame({"long": [count] * 2, "start": 0}, {"long": pl.Duration(unit), "start": pl.Datetime(unit)})

    assert_frame_equal(through(rows(7), Aggregate({"x": expr.first()})), rows(7).select(x=expr.first()))
    with pytest.raises(ComponentFailed, match="does not fit its integer type"):
        through(rows(2**62 + 1), Aggregate({"x": expr.first()}))


@pytest.mark.parametrize("apply", [operator.add, operator.sub])
def test_times_of_any_two_types_give_what_polars_gives(apply):
    moment = pl.Series([datetime(1969, 3, 30, 1, 2, 3, 456_789), None])
    columns = [moment.dt.date(), moment.dt.time()]
    for unit in ("ms", "us", "ns"):
        columns += [moment.cast(pl.Datetime(unit)), moment.cast(pl.Datetime(unit, "Europe/Paris"))]
        columns += [pl.Series([-123_456_789_123, 1], dtype=pl.Duration(unit))]
    compared = 0
    for left, right in itertools.product(columns, repeat=2):
        frame = pl.DataFrame({"a": left, "b": right})
        for expr in (apply(col("a"), col("b")), apply(col("a"), timedelta(hours=25, microseconds=1))):
            try:
                expected = frame.select(expr)
            except pl.exceptions.PolarsError:
                continue
            exact, compared = Exact(expr, frame.schema), compared + 1
            assert_frame_equal(frame.select(exact.on(frame)), expected)
            assert_frame_equal(frame.select(exact.checked), expected)
    assert compared > 100


def test_truncating_division_cannot_wrap():
    assert value_of(col("least").truncdiv(-1)) == 128


def test_an_operation_that_hides_its_arithmetic_is_refused():
    with pytest.raises(InvalidFlow, match=r"PipeWithDtype.*BatchTransformation"):
        value_of(col("i8").pipe_with_dtype(lambda values, _: values * values))


def test_a_long_chain_without_arithmetic_is_left_alone():
    assert value_of(pl.any_horizontal(functools.reduce(operator.or_, [col("i8") == n for n in range(300)])))


def test_every_operation_of_the_installed_polars_is_known():
    def variants(node):
        """Polars lists them when it meets one that it does not have."""
        with pytest.raises(pl.exceptions.ComputeError) as raised:
            pl.Expr.deserialize(io.BytesIO(msgspec.msgpack.encode(node)))
        return set(re.findall(r"`(\w+)`", str(raised.value).partition("expected")[2]))

    namespaces = ["ListExpr", "ArrayExpr", "TemporalExpr", "Boolean", "Sql"]
    functions = ["?", {"Sql": {"Binary": "?"}}, *({name: "?"} for name in namespaces)]
    nodes = ["?", {"Agg": "?"}, {"BinaryExpr": {"op": "?"}}, *({"Function": {"function": each}} for each in functions)]
    assert all(found := list(map(variants, nodes)))
    refused = {"PipeWithDtype", "SubPlan", "Display", "DecimalArith", "TruncArith"}
    assert set().union(*found) - {"Agg", "Binary", *namespaces} - tree.KNOWN == refused


def test_a_polars_that_serializes_otherwise_is_refused(monkeypatch):
    serialize = type(col("a").meta).serialize
    monkeypatch.setattr(type(col("a").meta), "serialize", lambda meta: serialize(meta).replace(b"left", b"west"))
    tree._check_polars.cache_clear()
    with pytest.raises(InvalidFlow, match="serializes expressions in an unknown way"):
        value_of(col("i8"))
