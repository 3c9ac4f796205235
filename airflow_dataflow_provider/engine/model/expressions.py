"""What a map declares when Polars expressions do all its work."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import polars as pl


class Rows(Protocol):
    """The rows that an expression is about to run on, which a query may not have worked out yet."""

    magnitudes: dict[str, float]
    """For some columns of whole numbers, a size that no value passes."""
    height: int

    def column(self, name: str) -> pl.Series: ...


class BoundExpression(Protocol):
    """An expression that has been fitted to the types of its columns."""

    @property
    def checked(self) -> pl.Expr:
        """The form that is right for any rows."""

    @property
    def dtype(self) -> pl.DataType: ...

    def within(self, rows: Rows) -> tuple[pl.Expr, float | None]:
        """The quickest form that is right for these rows, and the magnitude of its result if that is known."""


class _AsWritten:
    def __init__(self, expr: pl.Expr, schema: Mapping[str, pl.DataType]) -> None:
        self.checked, self.dtype = expr, pl.dtype_of(expr).collect_dtype(schema)

    def within(self, rows: Rows) -> tuple[pl.Expr, None]:
        return self.checked, None


class Expressions(NamedTuple):
    """Either the `columns` that a map adds or replaces, or the `condition` of the rows that it keeps."""

    columns: Mapping[str, pl.Expr] = {}
    condition: pl.Expr | None = None
    bind: Callable[[pl.Expr, Mapping[str, pl.DataType]], BoundExpression] = _AsWritten
    """For a map that rewrites its expressions once it knows the columns."""

    @property
    def change_nothing(self) -> bool:
        return not self.columns and self.condition is None
