"""One attempt at a task, through the real operator, with a fault on the way. It runs in the worker process."""

import contextlib
import datetime
import os
import resource
import signal
import time
import traceback
from collections import Counter
from types import SimpleNamespace
from unittest import mock

from airflow.sdk.exceptions import AirflowTaskTimeout

from airflow_dataflow_provider import DataflowError, DataflowOperator
from tests.faults.flows import build
from tests.faults.points import Tracer
from tests.faults.process import open_files, python_threads

_PATCHES = {
    "airflow_dataflow_provider.orchestration.attempts.Variable.keys": lambda prefix: [],  # There is no Airflow to ask.
    # Small thresholds take a small input down the paths of a large one.
    "airflow_dataflow_provider.connectors.files.parquet.writer._GROUP_ROWS": 400,
    "airflow_dataflow_provider.connectors.sql.writer._ROWS_WORTH_A_THREAD": 200,
}
_THREAD_EXIT_SECONDS = 2


class Attempt:
    def __init__(self, campaign, folder, plan, run_id, try_number, fault, *, traced, patches):
        self._campaign = campaign
        self._folder = folder
        self._fault = fault
        self._run_id, self._try_number = run_id, try_number
        self._operator = DataflowOperator(task_id="load", flow=build(plan, folder))
        self._tracer = Tracer(fault, self._strike)
        self._traced = traced or fault
        self._undo = contextlib.ExitStack()
        self._patches = _PATCHES | patches

    def run(self):
        """How it ended, and what it left in this process."""
        threads, files, error = python_threads(), Counter(open_files(self._folder)), None
        signal.signal(signal.SIGTERM, lambda *_: self._operator.on_kill())  # As Airflow's task runner does.
        signal.signal(signal.SIGALRM, _time_out)
        with self._undo:
            for name, value in self._patches.items():
                self._undo.enter_context(mock.patch(name, value))
            with self._tracer if self._traced else contextlib.nullcontext():
                try:
                    try:
                        self._operator.execute(self._context())
                    finally:
                        signal.signal(signal.SIGALRM, signal.SIG_IGN)
                except BaseException as raised:
                    error = raised  # Kept, so that nothing is closed merely by being collected.
            left = _threads_left(threads) + list(Counter(open_files(self._folder)) - files)
        return {
            "ended": "succeeded" if error is None else type(error).__name__,
            "error": "".join(traceback.format_exception(error, limit=-4)) if error else "",
            "is_orderly": error is None or isinstance(error, DataflowError | AirflowTaskTimeout),
            "left": left,
            "visits": self._tracer.visits,
        }

    def _context(self):
        place = {"dag_id": "faults", "run_id": self._run_id, "task_id": "load", "map_index": -1}
        return {
            "task": self._operator,
            "ti": SimpleNamespace(
                task=self._operator, id=self._try_number, try_number=self._try_number, max_tries=9, **place
            ),
            "dag_run": SimpleNamespace(
                clear_number=0, start_date=None, run_after=datetime.datetime(2024, 1, 1), **place
            ),
            "task_state_store": SimpleNamespace(set=lambda key, value: None),
        }

    def _strike(self):
        kind = self._fault.kind
        if kind == "cancel":
            self._tracer.run.cancel()
        self._campaign.send(("striking", self._tracer.is_past_gate))
        match kind:
            case "raise":
                raise RuntimeError("broken on purpose")
            case "SIGTERM" | "SIGKILL":
                os.kill(os.getpid(), signal.Signals[kind])
            case "timeout":
                os.kill(os.getpid(), signal.SIGALRM)
            case "full spill disk" if os.path.ismount(self._folder / "spill"):
                self._fill(self._folder / "spill" / "ballast")
            case "full spill disk" | "no file can grow":
                limits = resource.getrlimit(resource.RLIMIT_FSIZE)
                self._undo.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
                resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
            case "database restart" | "lost connections":
                self._campaign.recv()  # The campaign owns the servers.

    def _fill(self, ballast):
        self._undo.callback(ballast.unlink)
        with ballast.open("wb", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(2**20))


def _time_out(*_):
    """What `execution_timeout` does."""
    raise AirflowTaskTimeout


def _threads_left(before):
    deadline = time.monotonic() + _THREAD_EXIT_SECONDS
    while python_threads() - before and time.monotonic() < deadline:  # A thread that is starting cannot be joined.
        time.sleep(0.002)
    return [f"the thread {thread.name!r}" for thread in python_threads() - before]
