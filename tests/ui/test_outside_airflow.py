"""A flow in a notebook, and on a terminal."""

import contextlib
import os
import pty
import subprocess
import sys

import polars as pl
from playwright.sync_api import expect

from airflow_dataflow_provider import Dataflow, Lookup, MemorySource, Sort, VoidDestination, WaitTransformation

SLOW_FLOW = """
import threading
from airflow_dataflow_provider import Dataflow, MemorySource, VoidDestination, WaitTransformation
released = threading.Event()
source = MemorySource({"id": range(12345)}, name="[bold]orders")
flow = Dataflow(source >> WaitTransformation(released, name="gate") >> VoidDestination())
threading.Thread(target=lambda: (input(), print("printed"), released.set())).start()
flow.run()
"""


def branching_flow(name="orders"):
    lookup = MemorySource(pl.DataFrame({"id": ["private-value"]}), name=name) >> Lookup(on="id")
    MemorySource([{"id": "a"}], name="customers") >> lookup.reference
    orphans = lookup.no_match >> VoidDestination(name="orphans")
    return Dataflow(lookup >> WaitTransformation(orphans, name="gate") >> Sort(by="id") >> VoidDestination(name="out"))


def test_a_flow_draws_itself_in_a_notebook(browser):
    name = '"></iframe></script><b>$script'
    drawing = branching_flow(name)._repr_html_()
    assert "private-value" not in drawing
    page = browser.new_page()
    page.set_content(drawing)
    frame = page.frame_locator("iframe")
    expect(frame.locator(".name")).to_have_text([name, "customers", "lookup", "orphans", "gate", "sort", "out"])
    expect(frame.locator(".card", has_text="Sort")).to_contain_text("fully blocking")
    expect(frame.locator(".line")).to_have_count(7)


def test_a_long_run_shows_its_progress_on_a_terminal():
    ours, theirs = pty.openpty()
    command, env = [sys.executable, "-c", SLOW_FLOW], os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=theirs, env=env) as child:
        os.close(theirs)
        shown = b""
        while b"waiting for Event 1" not in shown or b"12,345 rows" not in shown:
            shown += os.read(ours, 4096)
        child.stdin.write(b"\n")
        child.stdin.flush()
        with contextlib.suppress(OSError):
            while os.read(ours, 4096):
                pass
        assert child.stdout.read() == b"printed\n"
    os.close(ours)
    assert child.returncode == 0
    assert b"[bold]orders" in shown


def test_a_long_run_draws_nothing_into_a_pipe():
    script = SLOW_FLOW.replace("input()", "released.wait(1.5)")
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""


def test_a_flow_explains_itself_in_columns():
    flow = branching_flow()
    flow.optimize = False
    assert flow.explain().splitlines() == [
        "orders     MemorySource        source",
        "  └─> lookup (may spill)",
        "customers  MemorySource        source",
        "  └─> lookup.reference (may spill)",
        "lookup     Lookup              non-blocking",
        "  ├─ no_match ─> orphans",
        "  └─> gate (may spill)",
        "orphans    VoidDestination     destination",
        "gate       WaitTransformation  semi-blocking; waits for orphans; spills past its share of memory",
        "  └─> sort",
        "sort       Sort                fully blocking; spills past its share of memory",
        "  └─> out",
        "out        VoidDestination     destination",
    ]
