import time
from datetime import timedelta

import polars as pl
import pytest

from airflow_dataflow_provider import (
    ComponentFailed,
    Dataflow,
    InvalidFlow,
    MemoryDestination,
    MemorySource,
    Sleep,
    VoidDestination,
)
from airflow_dataflow_provider.components.transformations import sleep as sleep_module
from airflow_dataflow_provider.engine import RunContext
from tests.engine.parts import Call, numbers


class Clock:
    now = 0.0

    def pass_(self, seconds):
        self.now += max(seconds, 0)


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only in pauses, so that the schedule is exact on a busy machine."""
    clock = Clock()
    monkeypatch.setattr(sleep_module, "monotonic", lambda: clock.now)
    monkeypatch.setattr(RunContext, "sleep", lambda _, seconds: clock.pass_(seconds))
    return clock


def arrivals(clock, source, sleep, work=lambda: 0, **options):
    times = []
    note = Call(lambda batch: (times.extend([clock.now] * batch.height), clock.pass_(work())))
    Dataflow(source >> sleep >> note >> VoidDestination(), **options).run()
    return times


@pytest.mark.parametrize("outputs", [1, 3])
def test_it_really_pauses_and_copies_to_every_output(outputs):
    outs = numbers(10) >> Sleep(10) >> [MemoryDestination() for _ in range(outputs)]
    started = time.monotonic()
    Dataflow(outs).run()
    assert time.monotonic() - started >= 0.1
    assert [out.frame["n"].to_list() for out in outs] == [list(range(10))] * outputs


@pytest.mark.parametrize("batch_rows", [1, 7, None])
def test_each_row_leaves_as_its_pause_ends_and_overheads_do_not_add_up(clock, batch_rows):
    times = arrivals(clock, numbers(100), Sleep(10), work=lambda: 0.003, batch_rows=batch_rows)
    assert times == pytest.approx([0.01 * row for row in range(1, 101)])


def test_a_stall_is_not_followed_by_a_burst(clock):
    stalls = iter([60, 0, 0])
    assert arrivals(clock, numbers(3), Sleep("1s"), work=lambda: next(stalls)) == pytest.approx([1, 62, 63], abs=0.06)


@pytest.mark.parametrize(
    "delays",
    [
        [15_000, None, 0, 500],
        [15_000.0, None, 0.0, 500.0],
        ["15s", None, "0", "500"],
        [timedelta(seconds=15), None, timedelta(0), timedelta(milliseconds=500)],
    ],
)
def test_a_rows_own_delay_beats_the_constant(clock, delays):
    times = arrivals(clock, MemorySource(pl.DataFrame({"delay": delays})), Sleep("2s", per_row=pl.col("delay")))
    assert times == pytest.approx([15, 17, 17, 17.5])


def test_unconnected_it_pauses_once(clock):
    Dataflow(Sleep("1h 30m")).run()
    assert clock.now == 5400


@pytest.mark.parametrize(
    ("delay", "message"),
    [(-1, "negative"), (float("nan"), "not finite"), ("soon", "cannot be read.*'soon'"), (True, "gives Boolean")],
)
def test_a_bad_row_delay_is_named(delay, message):
    with pytest.raises(ComponentFailed, match=f"sleep failed: .*{message}"):
        Dataflow(MemorySource([{"delay": delay}]) >> Sleep(per_row=pl.col("delay")) >> VoidDestination()).run()


@pytest.mark.parametrize("arguments", [{}, {"delay": -5}, {"delay": "2 fortnights"}, {"per_row": "delay"}])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InvalidFlow):
        Sleep(**arguments)
