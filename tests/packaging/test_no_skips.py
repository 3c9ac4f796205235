import subprocess
import sys

import pytest

SKIPS = ["import pytest\ndef test(): pytest.skip('no server')", "import pytest\npytest.importorskip('no_server')"]


@pytest.mark.parametrize("source", SKIPS)
def test_ci_turns_a_skip_into_a_failure(source, tmp_path, pytestconfig):
    (tmp_path / "test_it.py").write_text(source + "\ndef test_other(): pass")
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "no_skips", "--no-skips"]
    env = {"PYTHONPATH": str(pytestconfig.rootpath / "tests/support")}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode != 0
    assert "--no-skips refuses this skip" in done.stdout
