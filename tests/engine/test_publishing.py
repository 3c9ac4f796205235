import threading

import pytest

from airflow_dataflow_provider import (
    ComponentFailed,
    Dataflow,
    DataflowError,
    FlowCancelled,
    MemoryDestination,
    Rejected,
    VoidDestination,
    WaitTransformation,
)
from tests.engine.parts import Call, Recorded, RejectOdd, eventually, explode, numbers


def fails_after(condition):
    return numbers(1) >> Call(lambda batch: (eventually(condition), explode())) >> VoidDestination()


def test_success_prepares_then_publishes():
    out = numbers(2) >> Recorded()
    assert Dataflow(out, batch_rows=1).run()["recorded"].published
    assert out.steps == ["open", "write", "write", "prepare", "publish"]


@pytest.mark.parametrize(("publish", "last_step"), [("end", "abort"), ("early", "publish"), ("always", "publish")])
def test_a_failure_elsewhere_after_a_destination_completes(publish, last_step):
    done = threading.Event()
    out = numbers(2) >> Recorded(publish=publish, on_completion=done.set)
    with pytest.raises(ComponentFailed, match="boom"):
        Dataflow(out, fails_after(done.is_set)).run()
    assert out.steps == ["open", "write", "prepare", last_step]


@pytest.mark.parametrize("step", ["open", "write", "prepare"])
@pytest.mark.parametrize("publish", ["end", "early", "always"])
def test_one_failing_destination_keeps_all_from_publishing(step, publish):
    good, bad = numbers(2) >> [Recorded(), Recorded(fail_at=step, publish=publish)]
    with pytest.raises(ComponentFailed, match=f"cannot {step}"):
        Dataflow(good).run()
    assert good.published is bad.published is None
    assert bad.steps[-1] == ("open" if step == "open" else "abort")


def test_a_refused_commit_leaves_the_files_unpublished():
    file, table = numbers(2) >> [Recorded(), Recorded(fail_at="publish", database="dwh", name="table")]
    with pytest.raises(ComponentFailed, match="table failed: OSError: cannot publish"):
        Dataflow(file).run()
    assert file.steps[-1] == table.steps[-1] == "abort"


def test_a_failing_abort_hides_neither_the_error_nor_other_aborts():
    first, second = numbers(2) >> [Recorded(fail_at="abort"), Recorded()]
    with pytest.raises(ComponentFailed, match="boom"):
        Dataflow(first, fails_after(lambda: "prepare" in first.steps and "prepare" in second.steps)).run()
    assert second.steps[-1] == "abort"


@pytest.mark.parametrize(
    ("limit", "rejected"), [({"max_errors": 2}, [1, 3, 5]), ({"max_error_rate": 0.4}, [1, 3, 5, 7])]
)
def test_too_many_errors_publish_the_rejects_alone(limit, rejected):
    check = numbers(8) >> RejectOdd(**limit)
    good, rejects = check >> Recorded(publish="early"), check.errors >> Recorded(publish="always")
    with pytest.raises(ComponentFailed, match=next(iter(limit))):
        Dataflow(check, batch_rows=1).run()
    assert good.published is None
    assert rejects.published["n"].to_list() == rejected


def test_rows_are_published_on_failure_though_some_are_refused_after_it():
    class Refusing(Recorded):
        rejects = True

        def open(self, schema, context):
            def refuse_one():
                eventually(lambda: context.run_failed)
                eventually(lambda: run.nodes[refused].monitor.halted)
                return [Rejected("refused", schema.to_frame().clear(1))]

            writer = super().open(schema, context)
            writer.prepare = refuse_one
            return writer

    out = numbers(2) >> Refusing(publish="always")
    refused = out.errors >> VoidDestination()
    started = threading.Event()
    run = Dataflow(out, fails_after(lambda: started.is_set() and "write" in out.steps)).start()
    started.set()
    with pytest.raises(ComponentFailed, match="boom"):
        run.result(30)
    assert out.published.height == 2


def test_errors_at_the_limits_pass():
    check = numbers(8) >> RejectOdd(max_errors=4, max_error_rate=0.5)
    check.errors >> VoidDestination()
    assert Dataflow(check >> VoidDestination()).run()["reject_odd"].rows_rejected == 4


def test_a_cancel_publishes_nothing():
    out = numbers(2) >> Recorded(publish="always")
    run = Dataflow(out, numbers(1) >> WaitTransformation(threading.Event()) >> VoidDestination()).start()
    eventually(lambda: run.counts["recorded"].state == "done")
    run.cancel()
    with pytest.raises(FlowCancelled):
        run.result(10)
    assert out.steps[-1] == "abort"


def test_a_failed_run_takes_its_rows_back_from_memory():
    out = numbers(2) >> MemoryDestination(on_completion=explode)
    with pytest.raises(ComponentFailed, match="boom"):
        Dataflow(out).run()
    with pytest.raises(DataflowError, match="no run of its flow has succeeded"):
        _ = out.rows
