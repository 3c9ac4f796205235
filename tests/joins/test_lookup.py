from datetime import date
from decimal import Decimal
from random import Random

import duckdb
import polars as pl
import pytest

from airflow_dataflow_provider import ComponentFailed, Dataflow, Lookup, MemoryDestination, MemorySource
from airflow_dataflow_provider.compute.relational.index import KeyIndex
from tests.joins.tables import random_kinds, random_table


def run(lookup, rows, reference, **options):
    MemorySource(pl.DataFrame(reference)) >> lookup.reference
    out = MemorySource(pl.DataFrame(rows)) >> lookup >> MemoryDestination()
    Dataflow(out, **options).run()
    return out.frame


@pytest.mark.parametrize("seed", range(60))
def test_it_agrees_with_duckdb(seed):
    random = Random(seed)
    kinds = random_kinds(random)
    rows, reference = random_table(random, kinds, "a"), random_table(random, kinds, "b")
    keys, keep = rows.columns[1:], random.choice(["first", "last"])
    pick = "min" if keep == "first" else "max"
    expected = duckdb.sql(
        f'select a, {pick}(b) from "rows" left join reference using ({", ".join(keys)}) group by a order by a'
    ).fetchall()
    lookup = Lookup(keys, duplicates=keep)
    missed = lookup.no_match >> MemoryDestination()
    found = run(lookup, rows, reference, batch_rows=random.choice([1, 3, None]))
    assert found.select("a", "b").rows() == [pair for pair in expected if pair[1] is not None]
    assert missed.frame["a"].to_list() == [a for a, b in expected if b is None]
    assert missed.frame.schema == rows.schema


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_many_scattered_keys(dtype):
    keys = pl.Series(Random(1).sample(range(-(2**61), 2**61), 100_000)).cast(dtype)
    reference = pl.DataFrame({"k": keys[:80_000]}).with_row_index("row")
    found = run(Lookup("k", default=None), {"k": keys}, reference)
    assert found["row"].to_list() == [*range(80_000), *[None] * 20_000]


def test_keys_that_share_a_hash_are_told_apart(monkeypatch):
    encode = KeyIndex._encode
    monkeypatch.setattr(KeyIndex, "_encode", lambda self, keys: encode(self, keys) % (1 + 7 * self._seed))
    found = run(Lookup("k", default=0), {"k": list("abcdefghijklmnop")}, {"k": ["a", "b"], "v": [1, 2]})
    assert found["v"].to_list() == [1, 2, *[0] * 14]


def test_keys_and_columns_may_be_renamed_and_keys_are_widened():
    reference = {"id": pl.Series([1, 2], dtype=pl.UInt8), "*": ["x", "y"], "unused": [0, 0]}
    found = run(Lookup({"k": "id"}, {"*": "label"}, default="?"), {"k": [2, 258, None]}, reference)
    assert found.rows() == [(2, "y"), (258, "?"), (None, "?")]


def test_defaults_for_each_column():
    reference = {"k": [1], "price": [Decimal("1.50")], "day": [date(2026, 1, 1)], "note": ["x"], "weight": [1.5]}
    default = {"price": 0.1, "day": date(1970, 1, 1), "weight": 0}
    assert run(Lookup("k", default=default), {"k": [2]}, reference).row(0) == (
        2,
        Decimal("0.10"),
        date(1970, 1, 1),
        None,
        0.0,
    )


def test_a_column_of_nulls_takes_the_type_of_its_default_whatever_its_name():
    reference = {"k": [1], "*": [None], "^a$": [None]}
    found = run(Lookup("k", default={"*": 5, "^a$": "none"}), {"k": [1, 2]}, reference)
    assert found.rows() == [(1, None, None), (2, 5, "none")]


@pytest.mark.parametrize(
    ("lookup", "reference", "message"),
    [
        (lambda: Lookup("k"), {"k": [1, 2, 2], "v": [1, 2, 3]}, r"repeats a key.*duplicates=.*\{'k': 2\}"),
        (lambda: Lookup("k"), {"k": [5], "v": [1]}, r"reached its output 'no_match'.*'k': 1"),
        (lambda: Lookup("k"), {"k": [1], "mine": [1]}, "already has a column 'mine'"),
        (lambda: Lookup("k"), {"k": ["1"]}, "cannot be compared without loss"),
        (lambda: Lookup("k", "typo"), {"k": [1]}, "reference input has no column 'typo'"),
        (lambda: Lookup("k", default=1.75), {"k": [1], "v": [1]}, "default 1.75 does not fit the column 'v'"),
        (lambda: Lookup("k", default="7"), {"k": [1], "v": [1]}, "does not fit"),
        (lambda: Lookup("k", default={"typo": 1}), {"k": [1], "v": [1]}, "no column 'typo'"),
        (lambda: Lookup("k"), {"k": range(100_000)}, "does not fit memory_limit. Use Join"),
    ],
)
def test_faults_are_named(lookup, reference, message):
    with pytest.raises(ComponentFailed, match=message):
        run(lookup(), {"k": [1], "mine": [0]}, reference, memory_limit="1MB")
