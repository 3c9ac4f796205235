import polars as pl
import pytest

from airflow_dataflow_provider import (
    Chain,
    Dataflow,
    DerivedColumn,
    Filter,
    InvalidFlow,
    Lookup,
    MemoryDestination,
    MemorySource,
    Sort,
)

N = pl.col("n")


def next_even():
    return Chain(DerivedColumn({"n": N + 1}), Filter(N % 2 == 0))


def test_rows_enter_the_first_part_and_leave_the_last():
    out = (
        [MemorySource({"n": [1, 2]}), MemorySource({"n": [5]})] >> Chain(next_even(), Sort("n")) >> MemoryDestination()
    )
    assert Dataflow(out).run()["filter"].rows_in == 3
    assert out.frame["n"].to_list() == [2, 6]


def test_a_chain_may_hold_ends_ports_and_branches():
    lookup, out = Lookup("n"), MemoryDestination()
    Chain(MemorySource({"n": [2]}), lookup.reference)
    whole = Chain(MemorySource({"n": [1, 3]}), [next_even(), Filter(N == 2)], lookup, MemoryDestination())
    lookup.no_match >> Chain(Sort("n"), out)
    Dataflow(whole).run()
    assert (whole.parts[-1].rows, out.rows) == ([{"n": 2}], [{"n": 4}])


@pytest.mark.parametrize("parts", [[], [[Sort("n"), Sort("n")]], [Sort("n"), [], Sort("n")]])
def test_it_needs_one_component_at_each_end(parts):
    with pytest.raises(InvalidFlow, match="starts and ends with one component"):
        Chain(*parts)
