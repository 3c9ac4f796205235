import polars as pl
import pytest
from polars.testing import assert_frame_equal

from airflow_dataflow_provider import BlockTransformation, ComponentFailed, InvalidFlow
from tests.blocking.running import assert_same, output, sql

ROWS = pl.select(row=pl.int_range(100)).with_columns(k=pl.col("row") % 3, n=pl.col("row") * 37 % 11)


def test_windows_see_the_whole_input_in_order(limits):
    def add_windows(rows):
        return rows.with_columns(total=pl.col("n").cum_sum().over("k"), place=pl.col("n").rank("min"))

    query = (
        "SELECT *, sum(n) OVER (PARTITION BY k ORDER BY row) total, rank() OVER (ORDER BY n) place FROM t ORDER BY 1"
    )
    assert_same(output(BlockTransformation(add_windows), ROWS, **limits), sql(query, t=ROWS), ordered=True)


@pytest.mark.parametrize(
    "fn",
    [
        lambda rows: rows.filter(pl.col("k") == 1).select("n"),
        lambda rows: rows.head(30).filter(pl.col("k") == 1),
        lambda rows: rows.filter(pl.col("k") == 1).head(20),
        lambda rows: rows.filter(pl.col("k") == 7),
        lambda rows: rows.select(pl.len()),
        lambda rows: pl.concat([rows, rows.reverse()]),
        lambda rows: rows.collect().tail(3),
    ],
)
def test_the_frame_behaves_the_same_on_disk(fn, limits):
    assert_frame_equal(output(BlockTransformation(fn), ROWS, **limits), fn(ROWS.lazy()).lazy().collect())


def test_its_function_must_return_a_frame():
    with pytest.raises(ComponentFailed, match="returned a NoneType"):
        output(BlockTransformation(lambda rows: None), ROWS)
    with pytest.raises(InvalidFlow, match="takes a function"):
        BlockTransformation(pl.col("n").rank())


def test_a_panic_in_the_query_fails_the_run(limits):
    # Polars panics where it cannot encode a column.
    def encoded(rows):
        return rows.select(pl.struct(pl.col("row").cast(pl.String).cast(pl.Binary)).struct.json_encode())

    with pytest.raises(ComponentFailed, match="failed: PanicException"):
        output(BlockTransformation(encoded), ROWS, **limits)
