"""Finds a table's header among its first rows. A row that could belong to the table is never skipped as a title."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Sequence

from airflow_dataflow_provider.compute.types.names import folded
from airflow_dataflow_provider.engine import DataflowError

HEADER_ROWS = 50
"""How many rows are looked at."""

REPEATED_HEADER = "It repeats the header, as where files were joined. If it is data, give skip_rows=."

Row = Sequence[str | None]

_MAX_TITLES = 6
_VALUE = re.compile(r"[-+]?\.?[0-9](?:[0-9.,:/ T-]|[eE][-+][0-9])*Z?")
_PERIOD = re.compile(r"(?:.*[-/.])?(?:19|20)[0-9]{2}(?:[-/].*)?")
_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+")
_IDENTIFIER = re.compile(r"[a-z][a-zA-Z0-9]*|\w+_\w+|ID")


class FirstRows:
    """The first rows of a file, and the one that is most likely its header: None if all are blank.

    `names` are known to name columns, which settles whether the first of one column's rows is a title.
    """

    def __init__(self, rows: Sequence[Row], names: Iterable[str]) -> None:
        self._names = set(map(folded, names))
        self._rows = [[(cell or "").strip() for cell in row] for row in rows]
        self._counts = [sum(map(bool, row)) for row in self._rows]
        self._filled = [index for index, count in enumerate(self._counts) if count]
        self.header = self._find() if self._filled else None

    def check(self, where: object, lines_before: Callable[[int], int]) -> None:
        """Raise if another row could be the header, or if the header could be data."""
        header = self.header
        if header is None:
            return
        skip = lines_before(header)
        if not self._are_titles(header):
            first = self._filled[0]
            raise DataflowError(
                f"the header of {where} could be row {lines_before(first) + 1} (width {self._counts[first]}), or row "
                f"{skip + 1} (width {self._counts[header]}) below titles or another table. "
                f"Say which with skip_rows={lines_before(first)} or skip_rows={skip}.",
                f"They start with {self._cells(first)[0][:100]!r} and {self._cells(header)[0][:100]!r}.",
            )
        if self._could_be_data(header):
            also = f" and skip_rows={skip}" if skip else ""
            raise DataflowError(
                f"row {skip + 1} of {where} could be data rather than a header. If the file has no header, give "
                f"header=False{also}. If that row is the header, give skip_rows={skip}.",
                f"It holds {', '.join(self._cells(header))[:100]!r}.",
            )

    def _find(self) -> int:
        wide = [index for index in self._filled if self._counts[index] > 1]
        if not wide:
            return self._find_in_one_column()
        header, widest = wide[0], self._counts[wide[0]]
        for index in wide[1:]:
            if self._starts_another_table(index, header, widest):
                header, widest = index, max(widest, self._counts[index])
        if header == self._filled[0] or self._follows_gap(header) or self._is_clear_header(header):
            return header
        # Directly below a row of one cell. That may be a table of one column, or a header with blank names.
        above = self._filled[: self._filled.index(header)]
        if not self._has_more_below(header, 1) and (self._below(header) or len(above) > 1):
            return above[0]
        names, row = self._rows[above[-1]], self._rows[header]
        lacks_only_first = self._counts[header] == 2 and bool(names[-1]) and len(names) == len(row)
        is_name = len(names) == len(row) and _IDENTIFIER.fullmatch(self._cells(above[-1])[0]) and self._values(header)
        return above[-1] if lacks_only_first or is_name else header

    def _find_in_one_column(self) -> int:
        """Titles are as wide as this table, so only a gap shows that its header may be further down."""
        first, *others = self._filled
        after_gap = next(filter(self._follows_gap, others[:_MAX_TITLES]), None)
        if after_gap is None or folded(self._cells(first)[0]) in self._names:
            return first
        is_word = after_gap == others[0] and not self._values(after_gap)
        return after_gap if is_word or self._is_clear_header(after_gap) else first

    def _starts_another_table(self, index: int, header: int, width: int) -> bool:
        """Whether this row may be the header, in place of the one at `header`, which fills `width` cells."""
        count, after_gap = self._counts[index], self._follows_gap(index)
        if count > width and self._has_more_below(index, width):
            is_first = all(self._counts[each] <= width for each in range(header, index))
            is_words = is_first and (after_gap or count >= 2 * width) and not self._values(index)
            return is_words or self._is_clear_header(index)
        starts_run = after_gap and not self._follows_gap(index + 2) and self._rows[index] != self._rows[header]
        is_shorter = index == header + 1 and len(self._rows[index]) < width and not self._has_more_below(index, count)
        return (starts_run or is_shorter or self._is_comment(index - 1)) and self._is_clear_header(index)

    def _are_titles(self, header: int) -> bool:
        """Whether the rows above `header` can be neither a table nor its header."""
        above = [index for index in self._filled if index < header and not self._is_comment(index)]
        if not above:
            return True
        wide = [index for index in above if self._counts[index] > 1]
        if len(above) > _MAX_TITLES or len(wide) > 1:
            return False
        if any(self._counts[index] >= self._counts[header] for index in above):
            return False  # It is wide enough to be the header.
        if wide and self._counts[wide[0] + 1]:
            return False  # It has a row below it.
        if any(index - 1 in above and len(" ".join(self._cells(index)).split()) == 1 for index in above):
            return False  # One word or number below another row is a value in its column.
        if self._is_clear_header(header):
            return True
        has_table = self._has_more_below(header, 1) or not self._below(header)
        return self._follows_gap(header) and has_table and not wide

    def _is_clear_header(self, index: int) -> bool:
        """Whether the row holds only names, and one of them stands above numbers or dates."""
        row = self._rows[index]
        if any(_kind(cell) == "number" for cell in row):
            return False
        below = [(_kind(cell), self._usual_kind(index, position)) for position, cell in enumerate(row) if cell]
        return ("period", "period") not in below and any(usual in ("number", "period") for _, usual in below)

    def _could_be_data(self, index: int) -> bool:
        """Whether it has a number, or a date above dates. Columns that are numbered 1, 2, 3 are names."""
        row, values = self._rows[index], self._values(index)
        if not values:
            return False
        if not self._below(index):
            return any(_kind(value) == "number" for value in values)
        pairs = {(_kind(cell), self._usual_kind(index, position)) for position, cell in enumerate(row) if cell}
        is_numbering = all(map(str.isdecimal, values)) and not _VALUE.fullmatch(row[0]) and len(values) > 1
        if is_numbering and all(int(b) - int(a) == 1 for a, b in itertools.pairwise(values)):
            return False
        return any(kind == "number" or kind == usual == "period" for kind, usual in pairs)

    def _usual_kind(self, index: int, position: int) -> str | None:
        """The kind of most cells in a column below the row."""
        rows = [self._rows[each] for each in self._below(index)]
        kinds = [_kind(row[position]) for row in rows if position < len(row) and row[position]]
        return next((kind for kind in ("number", "period", "word") if kinds.count(kind) * 2 > len(rows)), None)

    def _has_more_below(self, index: int, count: int) -> bool:
        """Whether most rows below fill more than `count` cells."""
        below = self._below(index)
        return sum(self._counts[each] > count for each in below) * 2 > len(below)

    def _below(self, index: int) -> list[int]:
        return [each for each in self._filled if each > index]

    def _follows_gap(self, index: int) -> bool:
        return 0 < index <= len(self._counts) and not self._counts[index - 1]

    def _is_comment(self, index: int) -> bool:
        cells = self._cells(index)
        return bool(cells) and cells[0].startswith(("#", "sep=") if len(cells) == 1 else "# ")

    def _cells(self, index: int) -> list[str]:
        return [cell for cell in self._rows[index] if cell]

    def _values(self, index: int) -> list[str]:
        return [cell for cell in self._rows[index] if _VALUE.fullmatch(cell)]


def _kind(cell: str) -> str:
    """A year or a date is a period, which may well name a column."""
    if not _VALUE.fullmatch(cell):
        return "word"
    return "period" if _PERIOD.fullmatch(cell) and not _FRACTION.fullmatch(cell) else "number"
