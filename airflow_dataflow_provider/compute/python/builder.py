"""Builds one stream's frames from Python values, all with the schema of the first."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import polars as pl

from airflow_dataflow_provider.compute.python.columns import Accept, Values, misfit_rows, plain_to_column, to_column
from airflow_dataflow_provider.compute.python.inference import Opaque, infer, is_alike, plain
from airflow_dataflow_provider.compute.types import Converted, as_dtype
from airflow_dataflow_provider.compute.types.digits import MAX_DECIMAL_DIGITS
from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, Rejected, filled

Schema = Mapping[str, Any]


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

    @property
    def blank(self) -> list[str]:
        """The new columns that have held only None so far."""
        schema = self._schema or {}
        return [name for name in self._untyped if schema[name] == pl.Null and name not in self._earlier]

    def stop_waiting(self) -> None:
        while self._schema and self._untyped:
            name = self._untyped.pop()
            self._schema[name] = filled(self._schema[name], self._earlier.get(name), self._unknown)

    def with_final_types(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A frame that was built while types were in doubt, with the types that they came to have."""
        assert self._schema is not None
        return pl.DataFrame({column.name: column.cast(self._schema[column.name]) for column in frame})

    def build(self, columns: Mapping[Any, Values], height: int) -> tuple[pl.DataFrame, dict[int, Rejected]]:
        """A frame of all the rows, and by row index the reasons why some must be left out of it."""
        if self._schema is None:
            converted = {name: self._infer(name, values) for name, values in columns.items() if isinstance(name, str)}
            self._schema = {name: column.dtype for name, (column, _) in converted.items()} | dict(self._declared)
            if height and not self._schema:
                raise DataflowError("its first rows have no columns. Give each row a key that is text.")
            given = {**self._earlier, **self._declared}
            self._untyped = [
                name for name, dtype in self._schema.items() if dtype != given.get(name) or dtype == pl.Null
            ]
        else:
            for name in columns.keys() & self._untyped:
                self._schema[name] = _refined(self._schema[name], columns[name])
            converted = {
                name: to_column(
                    values, self._schema[name], Accept.TEXT_TOO if name in self._declared else Accept.OWN_KIND
                )
                for name, values in columns.items()
                if name in self._schema
            }
        self._rows += height
        self._untyped = [name for name in self._untyped if self._is_in_doubt(name, columns.get(name, ()))]
        rejected: dict[int, Rejected] = {}
        for name, values in columns.items():
            if name in converted:
                for index in misfit_rows(converted[name]):
                    rejected.setdefault(index, self._misfit(name, values[index]))
            else:
                unexpected = _unexpected(name)
                rejected = {index: unexpected for index, value in enumerate(values) if value is not None} | rejected
        frame = pl.DataFrame(
            {
                name: converted[name].values if name in converted else pl.Series(dtype=dtype).clear(height)
                for name, dtype in self._schema.items()
            }
        )
        return frame, rejected

    def _is_in_doubt(self, name: str, values: Values) -> bool:
        """Whether it has had only None, or only 0, which may be meant as a float. A single 0 may start a count."""
        assert self._schema is not None
        dtype = self._schema[name]
        if dtype == pl.Int64 and not isinstance(values, pl.Series):
            return self._rows > 1 and not any(isinstance(value, Integral) and value for value in values)
        return filled(dtype, None, pl.String()) != dtype

    def _infer(self, name: str, values: Values) -> Converted:
        if name in self._declared:
            return to_column(values, self._declared[name], Accept.TEXT_TOO)
        if isinstance(values, pl.Series):
            return Converted(values, None)
        values, kinds = plain(values)
        shown, earlier = infer(values, kinds), self._earlier.get(name)
        as_type = functools.partial(plain_to_column, values, kinds, accept=Accept.OWN_KIND)
        if earlier is not None and is_alike(shown, earlier) and (column := as_type(earlier)).misfits is None:
            return column
        if (column := as_type(shown)).misfits is not None and shown == pl.Int64:  # Such as unsigned hashes.
            wide = as_type(pl.Decimal(MAX_DECIMAL_DIGITS, 0))
            if any(type(values[row]) is int for row in set(misfit_rows(column)) - set(misfit_rows(wide))):
                return wide
        return column

    def _misfit(self, name: str, value: Any) -> Rejected:
        assert self._schema is not None
        described = value if isinstance(value, Opaque) else Opaque(reprlib.repr(value), type(value).__name__)
        shown = f"{described.text} ({described.type_name})"
        if plain([value])[1] == {object}:
            return Rejected(f"{shown} fits no column type, even with schema=. Convert it, as with str().", column=name)
        origin = "declared in schema=" if name in self._declared else "of the first rows"
        return Rejected(
            f"{shown} does not fit {self._schema[name]}, the type {origin}. "
            "Give the column a type that holds it with schema=, or convert the value.",
            column=name,
        )


def _refined(dtype: pl.DataType, values: Values) -> pl.DataType:
    """The type of a column that was in doubt, now that it has these values too."""
    shown = values.dtype if isinstance(values, pl.Series) else infer(*plain(values))
    if dtype == pl.Int64 and (shown.is_float() or shown.is_decimal()):
        return shown
    return filled(dtype, shown)


def _unexpected(name: Any) -> Rejected:
    if not isinstance(name, str):
        return Rejected(f"the key {name!r} is not text, so it cannot name a column.", column=str(name))
    return Rejected(f"the first rows had no column {name!r}. Declare it with schema=.", column=name)
