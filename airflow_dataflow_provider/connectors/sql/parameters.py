"""`:name` parameters, whatever the driver's own style."""

from __future__ import annotations

import datetime
import re
from collections.abc import Mapping
from typing import Any

from airflow_dataflow_provider.engine import DataflowError

STANDARD_QUOTES = r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/"""
"""The strings, quoted names and comments in which a colon is only a colon."""


def bind(sql: str, parameters: Mapping[str, Any], quotes: str, placeholder: str) -> tuple[Any, ...]:
    """The query with the driver's placeholder for each parameter, then their values if there are any."""
    values: list[Any] = []

    def place(value: Any) -> str:
        values.append(_plain(value))
        return f":{len(values)}" if placeholder.startswith(":") else placeholder

    def substitute(match: re.Match[str]) -> str:
        name = match["name"]
        if name is None:
            return match[0]
        if name not in parameters:
            raise DataflowError(f"its query uses :{name}, which has no value. Add it to parameters=.")
        value = parameters[name]
        among, is_list = match["among"] or "", isinstance(value, list | tuple | set)
        if not among or ("(" in among and not is_list):
            return among + place(value)
        if not is_list or not value:
            raise DataflowError(f"its query has IN :{name}, which needs a list of at least one value.")
        items = ", ".join(map(place, value))
        return among + (items if "(" in among else f"({items})")

    parameter = r"(?P<among>\bIN(?:\s*\(\s*|\s+))?(?<![\w:\]]):(?P<name>[A-Za-z_]\w*)"
    pattern = re.compile(f"{quotes}|{parameter}", re.DOTALL | re.IGNORECASE)
    text = pattern.sub(substitute, sql.replace("%", "%%") if placeholder == "%s" else sql)
    return (text, values) if values else (pattern.sub(substitute, sql),)


def without_semicolon(sql: str, quotes: str) -> str:
    """The query as it can stand within another."""
    end = r"(?P<end>;(?:\s|;|--[^\n]*|/\*.*?\*/)*+\Z)"
    return re.sub(f"{quotes}|{end}", lambda match: "" if match["end"] else match[0], sql, flags=re.DOTALL | re.I)


def refuse_other_styles(sql: str, parameters: Mapping[str, Any], quotes: str) -> None:
    """Refuse a parameter in a driver's own style, which those who know Airflow's hooks may well write."""
    for name in parameters:
        if f"%({name})s" in unquoted(sql, quotes):
            raise DataflowError(f"its query has %({name})s. Write that parameter as :{name}, on every database.")


def unquoted(sql: str, quotes: str) -> str:
    return re.sub(quotes, "", sql, flags=re.DOTALL | re.IGNORECASE)


def _plain(value: Any) -> Any:
    """Drivers go by a value's exact class, and Airflow's dates are Pendulum's. Some also drop a time's zone."""
    if isinstance(value, datetime.datetime):
        value = datetime.datetime.fromisoformat(value.isoformat())
        return value.astimezone(datetime.UTC) if value.tzinfo else value
    return datetime.date.fromisoformat(value.isoformat()) if isinstance(value, datetime.date) else value
