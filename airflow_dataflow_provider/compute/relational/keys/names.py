"""The `on=` and `by=` arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from airflow_dataflow_provider.engine import InvalidFlow

Names = str | Sequence[str]
NamePairs = Names | Mapping[str, str]


def name_list(names: Names, argument: str) -> list[str]:
    """One or more distinct column names."""
    listed: list[Any] = list(names) if isinstance(names, list | tuple) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise InvalidFlow(f"{argument}= is a column name or a list of them. Compute others first, with DerivedColumn.")
    if len(set(listed)) < len(listed):
        raise InvalidFlow(f"{argument}= names a column twice: {listed}.")
    return listed


def name_pairs(names: NamePairs, argument: str) -> dict[str, str]:
    """A mapping from names to names, where a plain name stands for itself."""
    if isinstance(names, Mapping):
        return dict(zip(name_list(list(names), argument), name_list(list(names.values()), argument), strict=True))
    return {name: name for name in name_list(names, argument)}
