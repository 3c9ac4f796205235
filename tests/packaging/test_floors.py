import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_oldest_suite_runs_on_each_floor():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    floors = dict(re.findall(r"^([\w-]+)(?:\[.*\])?>=([\d.]+)", "\n".join(dependencies), re.MULTILINE))
    pins = dict(re.findall(r"^([\w-]+)==(.+)", (ROOT / "requirements/oldest.txt").read_text(), re.MULTILINE))

    def short(version):
        return re.sub(r"(\.0)+$", "", version)

    assert "pyarrow" in floors
    assert {name: short(pins.get(name, "")) for name in floors} == {name: short(floors[name]) for name in floors}
