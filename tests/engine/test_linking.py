import copy
from datetime import timedelta

import polars as pl
import pytest

from airflow_dataflow_provider import (
    ComponentFailed,
    ConditionalSplit,
    Dataflow,
    Filter,
    InvalidFlow,
    Lookup,
    MemoryDestination,
    MemorySource,
    Multicast,
    VoidDestination,
    WaitTransformation,
)
from airflow_dataflow_provider.engine.model.units import to_bytes, to_seconds
from tests.engine.parts import Recorded, RejectOdd, numbers


def test_every_target_of_an_output_gets_every_row():
    targets = numbers(5) >> [MemoryDestination(), MemoryDestination()]
    Dataflow(targets, batch_rows=2).run()
    assert [target.frame["n"].to_list() for target in targets] == [[0, 1, 2, 3, 4]] * 2


def test_linking_twice_does_not_double_the_rows():
    source, out = numbers(3), MemoryDestination()
    source >> out
    source >> out
    Dataflow(source).run()
    assert out.frame.height == 3


def test_a_union_matches_columns_by_name():
    out = [MemorySource([{"a": 1, "b": "x"}]), MemorySource([{"b": "y", "a": 2}])] >> MemoryDestination()
    Dataflow(out).run()
    assert sorted(out.rows, key=lambda row: row["a"]) == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]


@pytest.mark.parametrize("other", [{"a": "text"}, {"b": 1}, {"a": 1, "b": 1}])
def test_a_union_of_other_columns_fails(other):
    out = [MemorySource([{"a": 1}]), MemorySource([other])] >> MemoryDestination(name="out")
    with pytest.raises(ComponentFailed, match=r"linked into out: column '[ab]' is"):
        Dataflow(out).run()


def test_default_names_count_up_and_avoid_given_ones():
    out = [numbers(1), numbers(1, name="memory_source_2"), numbers(1)] >> VoidDestination()
    assert list(Dataflow(out).run()) == ["memory_source", "memory_source_2", "memory_source_3", "void_destination"]


def cycle():
    first = Multicast(name="first")
    numbers(1) >> first >> Multicast(name="second") >> [first, VoidDestination()]
    return Dataflow(first)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (cycle, "cycle: first -> second -> first"),
        (lambda: Dataflow(numbers(1) >> Multicast()), "output of multicast is not linked"),
        (lambda: Dataflow(Multicast() >> VoidDestination()), "Nothing is linked into multicast"),
        (lambda: Dataflow(numbers(1) >> Lookup("n") >> VoidDestination()), r"into lookup\.reference"),
        (lambda: Dataflow(numbers(1) >> ConditionalSplit({"big": pl.col("n") > 1})), "'big' of conditional_split"),
        (lambda: Dataflow(numbers(1, name="x") >> VoidDestination(name="x")), "Two components are named 'x'"),
        (lambda: Dataflow(numbers(1) >> RejectOdd(max_errors=1) >> VoidDestination()), "nowhere to go"),
        (lambda: numbers(1) >> VoidDestination, r"the class VoidDestination: add \(\)"),
        (lambda: numbers(1) >> numbers(1), "no main input"),
        (lambda: VoidDestination() >> VoidDestination(), "no main output"),
        (lambda: numbers(1) >> Lookup("n").no_match, "is an output"),
        (lambda: Multicast().errors, "no output 'errors'"),
        (lambda: Multicast(nmae="x"), "no argument nmae="),
        (lambda: VoidDestination(publish="soon"), "publish is"),
        (lambda: Dataflow(), "needs a component"),
        (lambda: Dataflow(numbers(1) >> VoidDestination(), memory_limit="lots"), "not a size"),
        (lambda: Dataflow(numbers(1) >> VoidDestination(), batch_rows=0), "batch_rows"),
    ],
)
def test_a_flow_that_cannot_run_is_refused_when_built(build, message):
    with pytest.raises(InvalidFlow, match=message):
        build()


def test_explain_says_where_a_flow_blocks_spills_and_publishes():
    source = numbers(1, name="orders")
    first = source >> Recorded(name="first", publish="early")
    source >> WaitTransformation(first) >> Recorded(name="second")
    text = Dataflow(source).explain()
    for part in ("semi-blocking", "waits for first", "may spill", "when it completes", "when the flow succeeds"):
        assert part in text


def test_a_flow_prints_alike_each_time_and_survives_a_deep_copy():
    def build():
        return Dataflow(numbers(1) >> Filter(pl.col("n") > 0) >> VoidDestination())

    assert repr(build()) == repr(copy.deepcopy(build())) == "Dataflow(memory_source, filter, void_destination)"


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [
        ("1h 30m", 5400),
        ("1w1d", 691_200),
        ("250ms", 0.25),
        ("1.5 S", 1.5),
        (2, 2),
        ("2", 2),
        (timedelta(minutes=1), 60),
    ],
)
def test_durations(duration, seconds):
    assert to_seconds(duration) == seconds


@pytest.mark.parametrize("duration", ["", "soon", "-1s", -1, "5 months", "1h30", float("nan"), True, timedelta(-1)])
def test_malformed_durations(duration):
    with pytest.raises(InvalidFlow, match="A duration is"):
        to_seconds(duration)


def test_sizes():
    assert [to_bytes(size) for size in ("1GB", "1.5 mb", "2KiB", 7)] == [10**9, 1_500_000, 2048, 7]
