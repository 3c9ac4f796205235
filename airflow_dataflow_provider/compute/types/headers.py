"""Finds a table's header among its first rows, and matches the user's names to it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from airflow_dataflow_provider.engine import DataflowError, require_columns

Row = Sequence[str | None]

_VALUE = re.compile(r"[-+]?[0-9][0-9.,:/ T-]*")
_YEAR = re.compile(r"(?:19|20)[0-9]{2}(?:$|[-/])")
_NAME = re.compile(r"[a-z][a-zA-Z0-9]*|\w+_\w+|ID")
"""How columns are named, and titles are not written."""


def find_header(rows: Sequence[Row]) -> int | None:
    """The index of the header among a table's first rows (50 will do), or None if all are blank.

    Titles come before it: rows that fill one cell, or at most half as many as the table's rows do; and rows of another
    width that a gap or a clear header follows.
    """
    filled = [(index, count) for index, row in enumerate(rows) if (count := len(_cells(row)))]
    if not filled:
        return None
    last = Counter(len(rows[index]) for index, _ in filled[len(filled) // 2 :])
    width = max(last, key=lambda each: (last[each], each))
    fullest = max(count for index, count in filled if len(rows[index]) == width)
    for index, count in filled:
        below = rows[index + 1 :]
        is_title = len(rows[index]) != width and below and (not _cells(below[0]) or _starts_table(below, width))
        if count * 2 > fullest and not is_title:
            if index == 0:
                return index
            if not _is_data(rows[index], rows[index - 1], below):
                _refuse_doubtful_title(rows[index - 1], rows[index:])
                return index
            return index - 1 if len(rows[index - 1]) == width else filled[0][0]
    return filled[0][0]


def _refuse_doubtful_title(above: Row, table: Sequence[Row]) -> None:
    """Nothing tells `id,,,` from a title where only text follows it, and the wrong choice would lose a row."""
    names = _cells(above)
    has_values = any(_VALUE.fullmatch(cell) for row in table for cell in _cells(row))
    if names and len(above) == len(table[0]) and all(map(_NAME.fullmatch, names)) and not has_values:
        raise DataflowError(
            "a row above the table is either a title or a header with blank names. "
            "Say how many rows come before the header with skip_rows=.",
            f"It holds {names[0]!r}.",
        )


def _starts_table(rows: Sequence[Row], width: int) -> bool:
    """Whether a full row of words comes first, and below it only rows with numbers or dates."""
    first, *others = (any(map(_VALUE.fullmatch, cells)) for row in rows if (cells := _cells(row)))
    return len(_cells(rows[0])) == len(rows[0]) == width and not first and bool(others) and all(others)


def _is_data(row: Row, above: Row, below: Sequence[Row]) -> bool:
    """Whether the first full row is data, and the sparse one above it a header with blank names, not a title."""
    if not _cells(above):
        return False
    cells, padded = _cells(row), len(above) == len(row)
    if padded and _cells(row[:1]) and not _cells(above[:1]):
        return True
    others = [other for other in below if other != row and len(other) == len(row)]
    if any(cell and sum(other[place] == cell for other in others) > 1 for place, cell in enumerate(row)):
        return True  # A name does not recur in its own column.
    values = [cell for cell in cells if _VALUE.fullmatch(cell)]
    return bool(values) and (values[0] == cells[0] or (padded and not all(map(_YEAR.match, values))))


def column_names(header: Row) -> list[str]:
    """A header's names without outer spaces. One that is blank becomes `column_N`, by position from 1."""
    names = [(cell or "").strip() or f"column_{position}" for position, cell in enumerate(header, 1)]
    taken, seen = set(names), Counter[str]()
    for position, name in enumerate(names):
        seen[name] += 1
        if seen[name] > 1:
            while f"{name}_{seen[name]}" in taken:
                seen[name] += 1
            names[position] = f"{name}_{seen[name]}"
            taken.add(names[position])
    return names


def match_names(wanted: Iterable[str], names: Sequence[str], where: str = "the file") -> dict[str, str]:
    """Map each wanted name to the one of `names` that equals it, or else does so despite case and outer spaces."""
    exact, similar = set(names), dict[str, list[str]]()
    for name in names:
        similar.setdefault(_folded(name), []).append(name)
    matches: dict[str, str] = {}
    for name in wanted:
        found = [name] if name in exact else similar.get(_folded(name), [])
        if not found:
            require_columns(names, [name], where)
        if len(found) > 1:
            raise DataflowError(f"{name!r} matches both {found[0]!r} and {found[1]!r} in {where}. Spell it exactly.")
        matches[name] = found[0]
    for found_name, count in Counter(matches.values()).items():
        if count > 1:
            raise DataflowError(f"two names match column {found_name!r} in {where}. Keep one.")
    return matches


def _cells(row: Row) -> list[str]:
    return [text for cell in row if cell and (text := cell.strip())]


def _folded(name: str) -> str:
    return name.strip().casefold()
