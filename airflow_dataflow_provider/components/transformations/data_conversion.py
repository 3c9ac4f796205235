from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import polars as pl

from airflow_dataflow_provider.compute.types import Conversion, ParseOptions, as_dtype, convert_columns
from airflow_dataflow_provider.engine import (
    ColumnUse,
    InvalidFlow,
    Map,
    Options,
    Output,
    RunContext,
    Transform,
    require_columns,
)


class DataConversion(Map):
    """Changes the types of columns, in place. A row with a value that would be cut, rounded or guessed is rejected.

    So 1.75 is no integer, and `01/02/2026` needs a `date_format`. To round on purpose, use a `DerivedColumn` first.

    Args:
        types: The new type of each column.
        null_values: Texts that mean null, such as `["NA"]`. Blank text does too, unless the new type is text.
        date_format: A strftime format for reading dates, such as `"%d/%m/%Y"`, or a list of them.
        decimal_comma: Whether the text `1,5` is one and a half.
        thousands: The mark between groups of digits in text.

    Ports:
        errors: The rejected rows as they arrived, each with the first column that did not fit.

    Example:
        >>> lines = MemorySource({"item": ["nut", "bolt", "rope"], "count": ["3", "2.0", "1.75"]})
        >>> typed = lines >> DataConversion({"count": pl.Int64})
        >>> kept = typed >> MemoryDestination()
        >>> _ = typed.errors >> VoidDestination()
        >>> _ = Dataflow(lines).run()
        >>> show(kept)
        | item | count |
        |------|-------|
        | nut  | 3     |
        | bolt | 2     |
    """

    rejects = True
    template_fields = ("null_values", "date_format", "thousands")

    def __init__(
        self,
        types: Mapping[str, Any],
        *,
        null_values: str | Sequence[str] | None = None,
        date_format: str | Sequence[str] | None = None,
        decimal_comma: bool | None = None,
        thousands: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        if not isinstance(types, Mapping) or not types:
            raise InvalidFlow(f'{self} takes the new type of each column, as in {{"id": pl.Int64}}.')
        self.types = {name: as_dtype(dtype) for name, dtype in types.items()}
        self.null_values = null_values
        self.date_format = date_format
        self.decimal_comma = decimal_comma
        self.thousands = thousands

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(reads=self.types, writes=self.types, passes_rest=True)

    def bind(self, schema: pl.Schema, context: RunContext) -> Transform:
        require_columns(schema, self.types)
        options = ParseOptions.of(self.null_values, self.date_format, self.decimal_comma, self.thousands)
        conversions = {name: Conversion(dtype, options) for name, dtype in self.types.items()}

        def transform(batch: pl.DataFrame) -> pl.DataFrame | list[Output]:
            converted, rejected = convert_columns(batch, conversions)
            return converted if rejected is None else [rejected, converted]

        return transform
