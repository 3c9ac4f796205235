"""A long run's progress on a terminal."""

from __future__ import annotations

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from airflow_dataflow_provider.engine import Run

_REFRESH_SECONDS = 0.1


def show_progress(run: Run) -> None:
    """Draw a bar for each source, wait and destination until the run ends, then erase them."""
    # Rich would send what the flow prints to this console, which is on stderr: wrong if stdout is a file or a pipe.
    redirect = Console().is_terminal
    with Live(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=redirect) as live:
        while not run.wait(_REFRESH_SECONDS):
            live.update(_bars(run), refresh=True)


def _bars(run: Run) -> Table:
    """A stream's length is not known before it ends, so a bar pulses until then."""
    table = Table.grid(Column(no_wrap=True), Column(), Column(justify="right", no_wrap=True), Column(), padding=(0, 2))
    for step in run.graph:
        counts = run.counts[step.name]
        if step.edges_in and step.edges_out and counts.state != "waiting":
            continue
        bar = ProgressBar(total=1, completed=counts.state == "done", pulse=counts.state == "running", width=20)
        state = f"waiting for {', '.join(counts.waiting_for)}" if counts.state == "waiting" else counts.state
        table.add_row(Text(step.name), bar, f"{counts.rows_out:,} rows", Text(state, style="dim"))
    return table
