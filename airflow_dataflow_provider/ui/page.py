"""The one page that the tab and notebooks show, with its scripts and styles inside it."""

from __future__ import annotations

import base64
import hashlib
import json
from importlib.resources import files
from string import Template
from typing import Any

_SCRIPTS = ("dagre/dagre.min.js", "text.js", "facts.js", "tables.js", "graph.js", "viewport.js", "page.js", "follow.js")


def render_page(data: dict[str, Any]) -> str:
    """`data` holds a `snapshot` to draw, or the `store` from which to fetch one."""
    script, style = "\n".join(map(_read, _SCRIPTS)), _read("page.css")
    return Template(_read("page.html")).substitute(
        policy=f"default-src 'none'; connect-src 'self'; script-src {_digest(script)}; style-src {_digest(style)}",
        style=style,
        script=script,
        data=json.dumps(data).replace("<", "\\u003c"),  # So that no name can close the element that holds it.
    )


def _read(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
