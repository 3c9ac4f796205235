import subprocess
import sys

from tests.faults.endurance import Held, growth
from tests.faults.worker import ROOT


def test_many_runs_leave_memory_threads_and_files_flat():
    done = subprocess.run(
        [sys.executable, "-m", "tests.faults.endurance", "60"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_leak_shows(tmp_path):
    before = Held.now()
    with (tmp_path / "file").open("w"):
        kept = [[n] for n in range(20_000)], b"x" * 40_000_000
        assert {"megabytes", "python_blocks", "files"} <= set(growth([before, Held.now()], runs=60)), len(kept)
