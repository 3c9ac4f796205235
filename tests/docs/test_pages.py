"""The manual is true: its code runs and prints what it shows, and its links lead somewhere."""

import os
import re
import runpy
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FENCE = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
# A text block straight after the code is its output.
CODE = re.compile(r"^```python\n(?P<code>.*?)^```$(\n\n```text\n(?P<output>.*?)^```$)?", re.MULTILINE | re.DOTALL)

pytestmark = pytest.mark.xdist_group("docs")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_python_blocks_run_from_top_to_bottom(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "page"}
    with mock.patch.dict(os.environ):
        for block in CODE.finditer(text):
            padding = "\n" * text.count("\n", 0, block.start("code"))  # So that a traceback has the page's lines.
            exec(compile(padding + block["code"], page, "exec"), namespace)
            printed = capsys.readouterr().out
            assert (block["output"] or "") in printed


@each_page
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\(docs/(.+?)\)", prose(ROOT / "README.md"), re.MULTILINE))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_a_guide_links_to_each_reference_page():
    guides = "".join(prose(page) for page in ROOT.glob("docs/*.md"))
    assert [page.name for page in ROOT.glob("docs/reference/*.md") if f"](reference/{page.name}" not in guides] == []


def test_the_component_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_components.py"))
    assert script["PAGE"].read_text() == script["render"](), "Run: python docs/make_components.py"


@pytest.mark.parametrize("path", sorted(ROOT.glob("dags/*.py")), ids=lambda path: path.name)
def test_each_example_defines_the_dag_of_its_name(path, mocker):
    from airflow.sdk import DAG

    entered = mocker.spy(DAG, "__enter__")
    runpy.run_path(str(path))
    assert entered.spy_return.dag_id == path.stem
    assert entered.spy_return.tasks
    entered.spy_return.validate()
    entered.spy_return.check_cycle()
