import logging
import threading
import time
from concurrent.futures import Future

import pytest

from airflow_dataflow_provider import (
    ComponentFailed,
    Dataflow,
    FlowCancelled,
    InvalidFlow,
    MemoryDestination,
    Merge,
    Multicast,
    RowTransformation,
    Sleep,
    VoidDestination,
    WaitTimeout,
    WaitTransformation,
)
from airflow_dataflow_provider.engine import Environment
from airflow_dataflow_provider.engine.runtime import waiting
from tests.engine.parts import Call, Endless, Recorded, engine_threads, eventually, explode, numbers


def start_waiting(*wait_for, **options):
    out = numbers(3) >> WaitTransformation(*wait_for, name="wait", **options) >> Recorded()
    run = Dataflow(out).start()
    eventually(lambda: run.counts["wait"].state != "running")
    return run, out


def test_two_flows_started_separately_wait_again_on_each_run():
    completed = []
    first = numbers(200_000) >> MemoryDestination(on_completion=lambda: completed.append(True))
    seen = set()
    second = numbers(200_000) >> WaitTransformation(first) >> Call(lambda batch: seen.add(len(completed)))
    out = second >> MemoryDestination()
    for count in (1, 2):
        seen.clear()
        waiter = Dataflow(out).start()
        assert not waiter.wait(0.05)
        Dataflow(first).run()
        waiter.result(30)
        assert seen == {count}
        assert out.frame["n"].to_list() == list(range(200_000))


def test_a_run_that_ended_before_the_wait_began_releases_it_once():
    first = numbers(1) >> VoidDestination()
    waiter = Dataflow(numbers(1) >> WaitTransformation(first, timeout=0.05) >> VoidDestination())
    with pytest.raises(WaitTimeout):
        waiter.run()
    Dataflow(first).run()
    waiter.run()
    with pytest.raises(WaitTimeout):
        waiter.run()


def test_within_a_flow_every_awaited_row_reaches_the_shared_component_first():
    late, early, shared = numbers(1000, start=10_001), numbers(1000, start=1), RowTransformation(lambda row: row)
    wait = WaitTransformation()
    out = late >> wait >> shared >> MemoryDestination()
    early >> shared
    flow = Dataflow(wait, batch_rows=10)
    wait.wait_for = [early]
    flow.run()
    assert out.frame["n"].to_list() == [*range(1, 1001), *range(10_001, 11_001)]


def test_all_futures_and_events_must_fire_and_nothing_opens_before():
    first, second, event = Future(), Future(), threading.Event()
    run, out = start_waiting(first, second, event)
    first.set_result(0)
    event.set()
    eventually(lambda: run.counts["wait"].waiting_for == ["Future 2"])
    assert run.counts["memory_source"].state == "done"
    assert out.steps == []
    second.set_result("go")
    assert run.result(10).signals == {"Future 1": 0, "Future 2": "go", "Event 3": True}
    assert out.published.height == 3


def test_a_source_opens_nothing_until_released():
    source = Endless(wait_for=[Future()], wait_timeout="50ms")
    with pytest.raises(WaitTimeout, match="endless failed: it timed out waiting for Future 1"):
        Dataflow(source >> VoidDestination()).run()
    assert source.batches == 0


@pytest.mark.parametrize("by_event", [False, True])
@pytest.mark.parametrize("pause", [lambda: WaitTransformation(threading.Event()), lambda: Sleep("1h")])
def test_cancelling_interrupts_a_pause(pause, by_event):
    threads, cancel = engine_threads(), threading.Event()
    out = numbers(3) >> pause() >> Recorded()
    run = Dataflow(out).start(cancel)
    eventually(lambda: run.counts["memory_source"].state == "done")
    cancel.set() if by_event else run.cancel()
    with pytest.raises(FlowCancelled):
        run.result(10)
    assert engine_threads() <= threads  # It was interrupted, not left behind.
    assert out.steps == []


def test_waiting_for_a_sibling_branch_spills(tmp_path):
    copies = numbers(500_000) >> Multicast()
    out = copies >> WaitTransformation(copies >> VoidDestination(), name="wait") >> MemoryDestination()
    result = Dataflow(out, memory_limit="1MB", spill_dir=tmp_path).start().result(60)
    assert out.frame["n"].to_list() == list(range(500_000))
    assert result["wait"].spilled_bytes > 3_000_000


def test_two_flows_that_wait_for_each_other_in_turn_finish():
    big, merge = numbers(50_000), Merge("n")
    other = numbers(1) >> WaitTransformation(big) >> VoidDestination()
    big >> merge.left
    numbers(1) >> WaitTransformation(other) >> merge.right
    runs = [Dataflow(end, memory_limit=10_000).start() for end in (merge >> VoidDestination(), other)]
    assert [run.result(60)["void_destination"].rows_in for run in runs] == [50_001, 1]


def test_waiting_for_ones_own_downstream_is_refused():
    out = VoidDestination(name="out")
    with pytest.raises(InvalidFlow, match=r"wait waits for .* cycle: wait -> out -> wait|out -> wait -> out"):
        Dataflow(numbers(1) >> WaitTransformation(out, name="wait") >> out)


def test_a_circle_through_another_flow_is_refused():
    ours, theirs = VoidDestination(name="ours"), VoidDestination(name="theirs")
    numbers(1) >> WaitTransformation(ours) >> theirs
    with pytest.raises(InvalidFlow, match=r"cycle: .*theirs \(in another flow\)"):
        Dataflow(numbers(1) >> WaitTransformation(theirs) >> ours)


def test_a_circle_through_another_flows_publishing_is_refused():
    ours, source = Multicast(), numbers(1)
    theirs = source >> Recorded()
    source >> WaitTransformation(ours) >> VoidDestination()
    with pytest.raises(InvalidFlow, match="cycle"):
        Dataflow(numbers(1) >> WaitTransformation(theirs) >> ours >> VoidDestination())


def test_a_task_cannot_wait_for_another_flow():
    task = Environment()
    task.has_other_flows = False
    flow = Dataflow(numbers(1) >> WaitTransformation(numbers(1, name="far")) >> VoidDestination())
    with pytest.raises(InvalidFlow, match="far, which is not in this flow"):
        flow.start(environment=task)


def test_only_what_can_fire_is_awaited():
    with pytest.raises(InvalidFlow, match="cannot wait for a str"):
        Dataflow(numbers(1) >> WaitTransformation("task") >> VoidDestination())


@pytest.mark.parametrize(
    ("awaited", "follower", "allowed"),
    [
        ({}, {}, False),
        ({"publish": "early"}, {}, True),
        ({"database": "dwh"}, {"database": "dwh"}, True),
        ({"database": "dwh"}, {"database": "crm"}, False),
        ({"database": "dwh"}, {"database": "dwh", "publish": "early"}, False),
    ],
)
def test_waiting_for_unpublished_rows(awaited, follower, allowed):
    first = numbers(1) >> Recorded(**awaited)
    second = numbers(1) >> WaitTransformation(first) >> Recorded(**follower)
    if allowed:
        Dataflow(first, second).run()
        assert second.published.height == 1
    else:
        with pytest.raises(InvalidFlow, match='publish="early"'):
            Dataflow(first, second)


def test_the_failure_of_what_is_awaited_fails_the_wait():
    other = numbers(1) >> Call(explode) >> VoidDestination()
    run, _ = start_waiting(Future(), other)
    Dataflow(other).start().wait()
    with pytest.raises(ComponentFailed, match=r"wait failed: it waits for void_destination .* boom"):
        run.result(10)


def test_the_cancelling_of_what_is_awaited_fails_the_wait():
    other, future = Endless() >> VoidDestination(), Future()
    runs = [start_waiting(other)[0], start_waiting(future)[0]]
    Dataflow(other).start().cancel()
    future.cancel()
    for run in runs:
        with pytest.raises(ComponentFailed, match="cancelled"):
            run.result(10)


def test_a_long_wait_logs_what_it_lacks(monkeypatch, caplog):
    monkeypatch.setattr(waiting, "REMINDER_SECONDS", 0.02)
    caplog.set_level(logging.INFO, "airflow_dataflow_provider")
    future = Future()
    run, _ = start_waiting(future)
    eventually(lambda: caplog.text.count("still lacks Future 1") >= 2)
    future.set_result(None)
    run.result(10)


def test_a_wait_does_not_spin():
    future = Future()
    run, _ = start_waiting(future)
    clocks = [time.pthread_getcpuclockid(each.ident) for each in engine_threads() if each.name == "dataflow wait"]
    before = sum(map(time.clock_gettime, clocks))
    time.sleep(0.3)
    assert clocks
    assert sum(map(time.clock_gettime, clocks)) - before < 0.01
    future.set_result(None)
    run.result(10)
