"""Builds one stream's frames from Python values, all with the schema of the first."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.compute.python.fitting import Fitted, Values, fit, fit_plain
from airflow_dataflow_provider.compute.python.kinds import filled, infer, is_alike, plain
from airflow_dataflow_provider.compute.types import as_dtype
from airflow_dataflow_provider.compute.types.digits import MAX_DECIMAL_DIGITS
from airflow_dataflow_provider.engine import DataflowError, InvalidFlow

Schema = Mapping[str, Any]


class Failure(NamedTuple):
    """Why one row is rejected."""

    message: str
    column: str | None = None
    cause: Exception | None = None


def declared_types(schema: Schema | None, owner: object) -> dict[str, pl.DataType]:
    """A `schema=` argument, checked."""
    if schema is not None and not isinstance(schema, Mapping):
        raise InvalidFlow(f'{owner}: schema maps names to types, as in {{"id": pl.Int64}}.')
    return {name: as_dtype(dtype) for name, dtype in (schema or {}).items()}


class FrameBuilder:
    """The first rows settle the columns and types. A type that they leave in doubt can change until `stop_waiting`.

    Args:
        declared: Types that are not inferred. These columns exist even if no row has them.
        earlier: The types that the columns had before a function saw them. They stay if the values still fit.
        unknown: The type of a column that has held only None by `stop_waiting`.
    """

    def __init__(
        self, declared: Mapping[str, pl.DataType], earlier: Mapping[str, pl.DataType], unknown: pl.DataType
    ) -> None:
        self._declared = declared
        self._earlier = earlier
        self._unknown = unknown
        self._schema: dict[str, pl.DataType] | None = None
        self._untyped: list[str] = []
        self._rows = 0

    @property
    def settled(self) -> bool:
        return self._schema is not None

    @property
    def is_waiting(self) -> bool:
        """Whether some column's type is still in doubt."""
        return bool(self._untyped)

    def stop_waiting(self) -> None:
        while self._schema and self._untyped:
            name = self._untyped.pop()
            self._schema[name] = filled(self._schema[name], None, self._unknown)

    def with_final_types(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A frame that was built while it waited."""
        assert self._schema is not None
        return pl.DataFrame({column.name: column.cast(self._schema[column.name]) for column in frame})

    def build(self, columns: Mapping[Any, Values], height: int) -> tuple[pl.DataFrame, dict[int, Failure]]:
        """A frame of all the rows, and by their place those that must be left out of it."""
        if self._schema is None:
            fitted = {name: self._settle(name, values) for name, values in columns.items() if isinstance(name, str)}
            self._schema = {name: column.dtype for name, (column, _) in fitted.items()} | dict(self._declared)
            if height and not self._schema:
                raise DataflowError("its first rows have no columns. Give each row a key that is text.")
            given = {**self._earlier, **self._declared}
            self._untyped = [name for name, dtype in self._schema.items() if dtype != given.get(name)]
        else:
            for name in columns.keys() & self._untyped:
                self._schema[name] = _refined(self._schema[name], columns[name])
            fitted = {
                name: fit(values, self._schema[name], declared=name in self._declared)
                for name, values in columns.items()
                if name in self._schema
            }
        self._rows += height
        self._untyped = [name for name in self._untyped if self._is_in_doubt(name, columns.get(name, ()))]
        failures: dict[int, Failure] = {}
        for name, values in columns.items():
            if name in fitted:
                for place in fitted[name][1]:
                    failures.setdefault(place, self._misfit(name, values[place]))
            else:
                unexpected = _unexpected(name)
                failures = {place: unexpected for place, value in enumerate(values) if value is not None} | failures
        frame = pl.DataFrame(
            {
                name: fitted[name][0] if name in fitted else pl.Series(dtype=dtype).clear(height)
                for name, dtype in self._schema.items()
            }
        )
        return frame, failures

    def _is_in_doubt(self, name: str, values: Values) -> bool:
        """Whether it has shown only None, or only the 0 that people write among floats. A lone 0 may start a count."""
        assert self._schema is not None
        dtype = self._schema[name]
        if dtype == pl.Int64 and not isinstance(values, pl.Series):
            return self._rows > 1 and not any(isinstance(value, Integral) and value for value in values)
        return filled(dtype, None, pl.String()) != dtype

    def _settle(self, name: str, values: Values) -> Fitted:
        if name in self._declared:
            return fit(values, self._declared[name], declared=True)
        if isinstance(values, pl.Series):
            return values, []
        values, kinds = plain(values)
        shown, earlier = infer(values, kinds), self._earlier.get(name)
        if earlier is not None and is_alike(shown, earlier):
            column, misfits = fit_plain(values, kinds, earlier, declared=False)
            if not misfits:
                return column, misfits
        column, misfits = fit_plain(values, kinds, shown, declared=False)
        if misfits and column.dtype == pl.Int64:  # Such as unsigned hashes. The file readers do the same.
            wide = fit_plain(values, kinds, pl.Decimal(MAX_DECIMAL_DIGITS, 0), declared=False)
            if any(type(values[place]) is int for place in set(misfits) - set(wide[1])):
                return wide
        return column, misfits

    def _misfit(self, name: str, value: Any) -> Failure:
        assert self._schema is not None
        shown = f"{reprlib.repr(value)} ({type(value).__name__})"
        if plain([value])[1] == {object}:
            return Failure(f"{shown} fits no column type, with or without schema=. Convert it, with str() say.", name)
        origin = "declared in schema=" if name in self._declared else "of the first rows"
        return Failure(
            f"{shown} does not fit {self._schema[name]}, the type {origin}. "
            "Give the column a type that holds it with schema=, or convert the value.",
            name,
        )


def _refined(dtype: pl.DataType, values: Values) -> pl.DataType:
    """The type of a column that was in doubt, now that it has these values too."""
    shown = values.dtype if isinstance(values, pl.Series) else infer(*plain(values))
    if dtype == pl.Int64 and (shown.is_float() or shown.is_decimal()):
        return shown
    return filled(dtype, shown, pl.Null())


def _unexpected(name: Any) -> Failure:
    if not isinstance(name, str):
        return Failure(f"the key {name!r} is not text, so it cannot name a column.", str(name))
    return Failure(f"the first rows had no column {name!r}. Declare it with schema=.", name)
