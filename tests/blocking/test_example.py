"""The example DAG's counts, at the moment when each source has given half of its rows."""

import runpy
import threading
from pathlib import Path

from airflow_dataflow_provider import Blocking
from tests.engine.parts import eventually


def test_the_counts_show_the_three_classes():
    example = runpy.run_path(str(Path(__file__).parents[2] / "dags" / "blocking_classes.py"))
    go_on, half, lines = threading.Event(), example["BATCHES"] // 2, example["LINES"]

    def stopping_halfway(rows):
        for number, batch in enumerate(example["slowly"](rows)):
            if number == half:
                go_on.wait()
            yield batch

    example["build_flow"].__globals__.update(slowly=stopping_halfway, PAUSE_SECONDS=0)
    flow = example["build_flow"]()
    run = flow.start()
    convert, join, sort = (run.counts[name] for name in ("convert", "merge_join", "sort"))
    try:
        eventually(lambda: convert.rows_out == sort.rows_in == lines // 2 and join.rows_out > lines // 3)
        eventually(lambda: join.rows_in == (lines + example["ORDERS"]) // 2)
        assert convert.rows_in == convert.rows_out
        assert join.rows_out <= lines // 2
        assert sort.rows_out == 0
    finally:
        go_on.set()
    run.result()

    assert convert.rows_out == join.rows_out == sort.rows_out == lines
    classes = {step.name: step.component.blocking for step in flow.graph()}
    assert [classes[name] for name in ("convert", "merge_join", "sort")] == [Blocking.NON, Blocking.SEMI, Blocking.FULL]
