import contextlib
import random
import sqlite3

import polars as pl
import pyarrow as pa
import pytest

import airflow_dataflow_provider as flows
from airflow_dataflow_provider.connectors.sql.reading import fetch_rows
from airflow_dataflow_provider.engine import compact, size_of, slices

TEXT = pl.col("text")
NESTINGS = {
    "text": TEXT,
    "binary": TEXT.cast(pl.Binary),
    "list": pl.concat_list(TEXT, TEXT + "!"),
    "array": pl.concat_arr(TEXT, TEXT + "!"),
    "struct": pl.struct(TEXT, wide=pl.col("id").cast(pl.Int128).cast(pl.Decimal(38, 0))),
    "list of structs": pl.concat_list(pl.struct(TEXT, kind=pl.lit("a", pl.Categorical))),
    "struct of lists": pl.struct(tags=pl.concat_list(TEXT, TEXT + "!")),
    "array of lists": pl.concat_arr(pl.struct(tags=pl.concat_list(TEXT))),
}


def table(nesting="text", rows=2_000, length=500):
    ids = pl.select(id=pl.int_range(rows)).with_columns(text=pl.col("id").cast(pl.String).str.pad_end(length, "x"))
    return ids.select("id", value=NESTINGS[nesting])


def arrow(rows):
    return rows["value"].to_arrow(compat_level=pl.CompatLevel.newest())


def bytes_alive(batches):
    arrays = [arrow(batch) for batch in batches]
    return sum({each.address: each.size for array in arrays for each in array.buffers() if each}.values())


def count_texts(array):
    if pa.types.is_struct(array.type):
        return sum(map(count_texts, array.flatten()))
    if pa.types.is_nested(array.type):
        return count_texts(array.flatten())
    return len(array) if array.type in (pa.string_view(), pa.binary_view()) else 0


def batches_from(last, **options):
    batches = []
    flows.Dataflow(last >> flows.CustomDestination(batches.append, batches=True), **options).run()
    return batches


@pytest.mark.parametrize("nesting", NESTINGS)
def test_the_size_of_any_slice_counts_a_view_for_each_text(nesting):
    rows, chance = table(nesting, 100, 3), random.Random(0)
    for _ in range(20):
        part = rows.slice(chance.randrange(100), chance.randrange(60)).vstack(rows.tail(3))
        assert size_of(part) == part.estimated_size() + 16 * count_texts(arrow(part))


def test_the_size_of_a_map_counts_its_keys_and_values():
    rows = pl.Series([{"a": "b"}, None, {"c": "d", "e": "f"}], dtype=pl.Map(pl.String, pl.String)).to_frame().tail(2)
    assert size_of(rows) == rows.estimated_size() + 16 * 4


@pytest.mark.parametrize("nesting", NESTINGS)
def test_compacting_keeps_values_and_nulls(nesting):
    rows = table(nesting).with_columns(pl.when(pl.col("id") % 3 > 0).then("value")).slice(5).gather_every(100).slice(1)
    assert compact(rows).equals(rows)
    assert bytes_alive([compact(rows)]) < bytes_alive([rows]) / 10


@pytest.mark.parametrize("nesting", NESTINGS)
def test_filtered_text_keeps_at_most_one_parent_alive(nesting):
    source = flows.CustomSource(lambda: (table(nesting) for _ in range(12)))
    batches = batches_from(source >> flows.Filter(pl.col("id") % 200 == 0))
    assert pl.concat(batches).equals(pl.concat([table(nesting).gather_every(200)] * 12))
    assert bytes_alive(batches) < 1.5 * bytes_alive([table(nesting)])


def test_slices_of_one_frame_are_not_copied():
    rows = table()
    batches = batches_from(flows.MemorySource(rows) >> flows.Filter(pl.col("id") % 10 > 0), batch_rows=100)
    assert bytes_alive([rows, *batches]) < 1.1 * bytes_alive([rows])


def test_large_rows_that_come_together_are_sliced_finer():
    rows = pl.concat([table(rows=10_000, length=1), table(rows=100, length=10_000)])
    parts = list(slices(rows, 50_000))
    assert pl.concat(parts).equals(rows)
    assert max(map(size_of, parts)) <= 100_000


@pytest.mark.parametrize("nest", [lambda items: items, lambda items: {"lists": [items]}], ids=["list", "deeper"])
@pytest.mark.parametrize("kind", ["lookup", "join", "repeated join"])
def test_a_hot_key_with_a_long_list_is_copied_a_batch_at_a_time(kind, nest):
    reference = pl.DataFrame({"key": range(2_000), "value": [nest(list(range(1_000))), *[nest([1])] * 1_999]})
    reference = reference.vstack(reference.tail(1)) if kind == "repeated join" else reference
    component = flows.Lookup("key") if kind == "lookup" else flows.Join("key")
    flows.MemorySource({"key": [0] * 2_000}) >> (component if kind == "lookup" else component.left)
    flows.MemorySource(reference) >> (component.reference if kind == "lookup" else component.right)
    batches = batches_from(component, memory_limit="16MB")
    assert pl.concat(batches).equals(reference[[0] * 2_000])
    assert max(bytes_alive([batch]) for batch in batches) < 2 * 2**20


@pytest.mark.parametrize("nest", [lambda text: text, lambda text: [text]], ids=["text", "list"])
def test_large_results_of_a_row_function_leave_before_they_pile_up(nest):
    large = "x" * 100_000
    widen = flows.RowTransformation(lambda row: row | {"value": nest(large if row["id"] >= 500 else "x")})
    batches = batches_from(flows.MemorySource({"id": range(1_300)}) >> widen, memory_limit="4GB")
    assert pl.concat(batches)["id"].to_list() == list(range(1_300))
    assert max(map(size_of, batches)) < 40 * 2**20


@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_spilled_page_holds_only_its_own_text(nesting):
    rows = table(nesting)[list(range(1_999, -1, -1))]
    sort = flows.MemorySource(rows) >> flows.Sort("id")
    kept = sort >> flows.MemoryDestination()
    assert 0 < flows.Dataflow(kept, memory_limit="2MB").run()["sort"].spilled_bytes < 3 * size_of(rows)
    assert kept.frame.equals(table(nesting))


def test_wide_rows_after_narrow_ones_are_fetched_a_few_at_a_time():
    widths = "WITH n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 2600)"
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        cursor = database.execute(f"{widths} SELECT zeroblob(iif(id > 2000, 100000, 1)) FROM n")
        sizes = [sum(map(len, chunk)) for chunk in fetch_rows(cursor)]
    assert sum(sizes) == 2_000 + 600 * 100_000
    assert max(sizes) < 10**7


def test_the_last_duplicate_of_a_reference_with_an_array_of_text():
    reference = table("array", rows=3).with_columns(id=pl.lit(0, pl.Int64))
    lookup = flows.MemorySource({"id": [0]}) >> flows.Lookup("id", duplicates="last")
    flows.MemorySource(reference) >> lookup.reference
    assert pl.concat(batches_from(lookup)).equals(reference.tail(1))
