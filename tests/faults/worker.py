"""The process that runs the tasks. A template imports everything, and forks a worker whenever the last has died."""

import contextlib
import faulthandler
import importlib
import logging
import multiprocessing
import os
import pkgutil
import signal
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path

ROOT = Path(__file__).parents[2]
_HANG_SECONDS = 60
_IN_SMALL_TMPFS = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"']


class Worker:
    """The campaign's end. The spill folder is a tmpfs that only the worker sees, where mounting is allowed."""

    def __init__(self, folder, env):
        wrapper = [*_IN_SMALL_TMPFS, str(folder / "spill")]
        try:
            self.has_tmpfs = subprocess.run([*wrapper, "true"], capture_output=True).returncode == 0
        except FileNotFoundError:
            self.has_tmpfs = False
        self.link, far_end = multiprocessing.Pipe()
        with far_end:
            self._template = subprocess.Popen(
                [*(wrapper if self.has_tmpfs else []), sys.executable, "-m", __name__, str(far_end.fileno())],
                cwd=ROOT,
                env=os.environ | env | {"AIRFLOW_HOME": str(folder.parent / "airflow")},
                pass_fds=[far_end.fileno()],
                stdout=subprocess.DEVNULL,
            )

    def replace(self):
        """Go on with a new process, and without whatever this one has leaked."""
        self.link.send(None)
        self.link.recv()

    def close(self):
        self.link.close()
        self._template.wait()


def _import_everything():
    """And run no query: Polars' threads would not survive a fork."""
    from airflow.sdk import BaseHook
    from airflow.sdk.lineage import get_hook_lineage_collector

    import airflow_dataflow_provider as package

    for part in ("connectors", "components"):
        prefix = f"{package.__name__}.{part}"
        for module in pkgutil.walk_packages(importlib.import_module(prefix).__path__, f"{prefix}."):
            importlib.import_module(module.name)
    for name in ("numpy", "pyarrow.parquet", "psycopg", "mysql.connector"):
        importlib.import_module(name)
    for conn_id in ("postgres", "mariadb", "sqlite"):
        if f"AIRFLOW_CONN_{conn_id.upper()}" in os.environ:
            BaseHook.get_connection(conn_id).get_hook()
    get_hook_lineage_collector()


def _serve(campaign):
    from tests.faults.task import Attempt

    _import_everything()
    logging.disable(logging.WARNING)
    while worker := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        if status == 0:
            os._exit(0)
        ended = "killed" if status == -signal.SIGKILL else f"hung or crashed ({status})"
        campaign.send(("ended", {"ended": ended, "error": "", "is_orderly": ended == "killed", "left": []}))
    with contextlib.suppress(EOFError, ConnectionError):
        for arguments, options in iter(campaign.recv, None):
            faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
            report = Attempt(campaign, *arguments, **options).run()
            faulthandler.cancel_dump_traceback_later()
            campaign.send(("ended", report))
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
