"""Values that the database components take as arguments."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Literal

from airflow_dataflow_provider.engine import InvalidFlow, to_seconds


@dataclass
class Between:
    """A range for `where=`: from `low`, and up to but not including `high`, as Airflow's data intervals are.

    Args:
        low: The first value in the range.
        high: The first value past it.
        closed: "both" takes `high` in too, as SQL's `BETWEEN` does.
    """

    low: Any
    high: Any
    closed: Literal["left", "both"] = "left"

    template_fields: ClassVar = ("low", "high")

    def __post_init__(self) -> None:
        if self.closed not in ("left", "both"):
            raise InvalidFlow(f'Between takes closed="left" or "both", not {self.closed!r}.')


@dataclass
class Watermark:
    """Has a `DbSource` read only the rows that are new since its last load. It commits with those rows.

    Args:
        column: A time or date that is set whenever a row changes, or a whole number that ascends.
        store: The connection of the tables that the rows go to, whose ledger keeps it.
        overlap: How far back to read again, for rows that were committed late. For a time it is one hour by default.
            For a whole number it is a count, by default 0.
        start: The first value to read, until there is a watermark. By default all rows are read.
        name: Tells apart several watermarks of one table. Under a name, the source's query may change.
    """

    column: str
    store: str
    overlap: str | timedelta | int | None = None
    start: Any = None
    name: str | None = None

    template_fields: ClassVar = ("store", "start", "name")

    def __post_init__(self) -> None:
        if self.overlap is not None:
            to_seconds(self.overlap)
