"""Reads with pyarrow what Polars cannot, a row group and a column at a time."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Mapping
from typing import IO, Any

import polars as pl

from airflow_dataflow_provider.compute.types.digits import MAX_DECIMAL_DIGITS
from airflow_dataflow_provider.connectors.files.parquet.dtypes import holds_nanoseconds
from airflow_dataflow_provider.connectors.files.storage import Location
from airflow_dataflow_provider.engine import DataflowError


def open_file(stored: IO[bytes], int96_unit: str = "ns") -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(
        stored,
        coerce_int96_timestamp_unit=int96_unit,
        binary_type=pyarrow.large_binary(),
        arrow_extensions_enabled=False,
    )


def read_schema(footer: bytes, file: Location) -> tuple[dict[str, pl.DataType], dict[str, str]]:
    """The types of the columns, and for each column that cannot be read, the reason."""
    with decoding(file):
        reader = open_file(io.BytesIO(footer))
        fields = reader.schema_arrow
    leaves = map(reader.schema.column, range(len(reader.schema)))
    intervals = [f"{leaf.path}." for leaf in leaves if leaf.converted_type == "INTERVAL"]
    types: dict[str, pl.DataType] = {}
    unreadable = {}
    for field in fields:
        if field.name in types:
            unreadable[field.name] = "the file has two columns of that name"
        elif any(path.startswith(f"{field.name}.") for path in intervals):
            unreadable[field.name] = "it holds intervals of months, days and milliseconds, which Polars has no type for"
        types[field.name] = pl.Binary()
        try:
            types[field.name] = _series(_no_values(field.type)).dtype
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            unreadable[field.name] = f"Polars has no type for {field.type}"
    return types, unreadable


def row_groups(stored: IO[bytes], types: Mapping[str, pl.DataType], file: Location) -> Iterator[pl.DataFrame]:
    """The columns that `types` names, as those types."""
    with decoding(file):
        readers = {unit: open_file(stored, unit) for unit in ("us", "ns")}
    for group in range(readers["us"].num_row_groups):
        rows = readers["us"].metadata.row_group(group).num_rows
        columns = []
        for name, dtype in types.items():
            with decoding(file, name):
                values = readers["ns" if holds_nanoseconds(dtype) else "us"].read_row_group(group, [name])[name]
                if len(values) != rows:
                    raise ValueError(f"it has {len(values)} values in a row group of {rows} rows")
                columns.append(_series(values).cast(dtype).alias(name))
        yield pl.DataFrame(columns)


@contextlib.contextmanager
def decoding(file: Location, column: str | None = None) -> Iterator[None]:
    """Name the file and the column in an error, as pyarrow does not."""
    try:
        yield
    except (OSError, ValueError, TypeError, NotImplementedError, pl.exceptions.PolarsError) as error:
        if getattr(error, "errno", None):  # The disk or the store failed, not the decoding.
            raise
        what = f"the footer of {file}" if column is None else f"column {column!r} of {file}"
        fix = "" if column is None else ", or leave the column out with columns="
        raise DataflowError(
            f"{what} is damaged, or is in a form that neither Polars nor pyarrow reads. Get the file again{fix}.",
            f"Reason: {error}",
        ) from error


def _no_values(arrow_type: Any) -> Any:
    import pyarrow

    return pyarrow.chunked_array([pyarrow.nulls(0, arrow_type)])


def _series(values: Any) -> pl.Series:
    """A decimal that is too long for Polars becomes text, with every digit."""
    if getattr(values.type, "precision", 0) > MAX_DECIMAL_DIGITS:
        return pl.Series([None if value is None else f"{value:f}" for value in values.to_pylist()], dtype=pl.String)
    return pl.Series(values)
