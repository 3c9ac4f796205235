"""The package as a user gets it: built, and installed in another environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("packaging")

ROOT = Path(__file__).parents[2]
PACKAGE = "airflow_dataflow_provider"
UV = Path(sys.executable).with_name("uv")
FLOW = """
import sys
import polars as pl
import airflow_dataflow_provider as package
from airflow_dataflow_provider import CsvDestination, Dataflow, Filter, MemorySource

assert package.__file__.startswith(sys.prefix), package.__file__
flow = Dataflow(MemorySource({"id": [1, 2, 3]}) >> Filter(pl.col("id") > 1) >> CsvDestination("out.csv"))
flow.run()
assert "dagre" in flow._repr_html_()
assert "airflow" not in sys.modules
"""


def call(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"AIRFLOW_HOME": str(cwd)}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(requirement, folder):
    """A new environment's Python. It borrows this one's libraries, but not its link to the checkout."""
    venv.create(folder / "env", symlinks=True)
    (site,) = (folder / "env").glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "env/bin/python"
    options = ["--python", python, "--no-deps", "--no-index", "--no-cache", "--no-build-isolation"]
    call(UV, "pip", "install", *options, requirement, cwd=folder)
    return python


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / PACKAGE, folder / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(project):
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=project)
    return next(project.glob("dist/*.whl"))


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("installed"))


def test_the_wheel_holds_the_whole_package_and_nothing_else(project, wheel):
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == {str(path.relative_to(project)) for path in (project / PACKAGE).rglob("*") if path.is_file()}
    assert {f"{PACKAGE}/{name}" for name in ("py.typed", "__init__.pyi", "ui/static/dagre/LICENSE")} <= shipped


def test_the_wheel_runs_a_flow(python, tmp_path):
    call(python, "-c", FLOW, cwd=tmp_path)
    assert (tmp_path / "out.csv").read_text().split() == ["id", "2", "3"]


def test_a_git_url_runs_a_flow(project, tmp_path):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Add the package"]):
        call("git", *command, cwd=project)
    call(install(f"git+{project.as_uri()}", tmp_path), "-c", FLOW, cwd=tmp_path)
    assert (tmp_path / "out.csv").read_text().split() == ["id", "2", "3"]


def test_airflow_lists_the_provider(python, tmp_path):
    listed = call(python, "-m", "airflow", "providers", "list", "--output", "json", cwd=tmp_path)
    assert "airflow-dataflow-provider" in [each["package_name"] for each in json.loads(listed.splitlines()[-1])]


def test_a_type_checker_resolves_the_lazy_names(python, tmp_path):
    (tmp_path / "dag.py").write_text(
        "from airflow_dataflow_provider import Dataflow, VoidDestination\n"
        "reveal_type(Dataflow(VoidDestination()).run()['name'].rows_in)\n"
    )
    # Following imports into Airflow and Polars would take a minute.
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nfollow_imports = skip\n[mypy-{PACKAGE}.*]\nfollow_imports = silent\n")
    revealed = call(sys.executable, "-m", "mypy", "--python-executable", python, "dag.py", cwd=tmp_path)
    assert 'Revealed type is "int"' in revealed.replace("builtins.", "")
