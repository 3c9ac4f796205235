"""Faults in the instant at which a run starts."""

import threading

import pytest

from airflow_dataflow_provider import Dataflow, FlowCancelled
from airflow_dataflow_provider.engine import Run
from tests.engine.parts import Call, Recorded, engine_threads, eventually, numbers


def test_a_run_that_starts_in_the_middle_of_a_cancel_is_no_empty_success(monkeypatch):
    cancelling, start_nodes, fail = threading.Event(), Run._start_nodes, Run.fail

    def fail_slowly(run, error):
        cancelling.set()
        run.wait(0.2)
        return fail(run, error)

    monkeypatch.setattr(Run, "_start_nodes", lambda run: (cancelling.wait(20), start_nodes(run)))
    monkeypatch.setattr(Run, "fail", fail_slowly)
    out = numbers(2) >> Recorded()
    run = Dataflow(out).start()
    run.cancel()
    try:
        run.result(20)
    except FlowCancelled:
        assert out.published is None
    else:
        assert out.published is not None


@pytest.mark.parametrize("error", [KeyboardInterrupt(), RuntimeError("can't start new thread")])
def test_a_start_that_raises_publishes_nothing_and_can_be_tried_again(monkeypatch, error):
    raised, start, before = threading.Event(), threading.Thread.start, engine_threads()

    def interrupted(thread):
        monkeypatch.undo()
        if isinstance(error, KeyboardInterrupt):
            start(thread)
        raise error

    out = numbers(2) >> Call(lambda _: raised.wait(20)) >> Recorded()
    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(type(error)):
        Dataflow(out).run()
    raised.set()
    eventually(lambda: engine_threads() <= before)
    assert out.published is None
    assert Dataflow(out).run()["recorded"].published
