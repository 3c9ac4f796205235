"""Which rows belong to which partition.

Workers may differ in Python, Polars and processor, and no library promises that its hash holds across those. So the
hash is spelled out here. It is part of the hand-off's format: changing it needs a new version.
"""

from __future__ import annotations

import zlib
from typing import NamedTuple

import polars as pl

from airflow_dataflow_provider.engine import ColumnError, DataflowError, require_columns

_MULTIPLIER = pl.Series([0x9E3779B97F4A7C15], dtype=pl.UInt64)
_HALF = 2**32


class Partitioning(NamedTuple):
    """A split into `partitions` shares: by a hash of the columns `by`, or with none into ranges of rows."""

    partitions: int
    by: tuple[str, ...] = ()

    def check(self, schema: pl.Schema) -> None:
        require_columns(schema, self.by, "partition_by= has to name columns of the stage's input, which")
        for name in self.by:
            if schema[name].is_nested() or schema[name] == pl.Object:
                raise ColumnError(f"column {name!r} is {schema[name]}. Name plain columns in partition_by=.")

    def numbers(self, batch: pl.DataFrame) -> pl.Series:
        """The partition of each row."""
        self.check(batch.schema)
        hashes = pl.zeros(batch.height, pl.UInt64, eager=True)
        for name in self.by:
            hashes = (hashes ^ _code(batch[name])) * _MULTIPLIER
            hashes = (hashes ^ hashes // _HALF) * _MULTIPLIER
        return hashes // _HALF % self.partitions


class Share(NamedTuple):
    """One partition's part of the rows."""

    number: int
    of: Partitioning

    def rows(self, batch: pl.DataFrame) -> pl.DataFrame:
        return batch.filter(self.of.numbers(batch) == self.number)

    def require_own(self, batch: pl.DataFrame) -> None:
        """Another partition's row can only arrive if the stage has changed the `partition_by` columns."""
        if batch.height and (self.of.numbers(batch) != self.number).any():
            raise DataflowError(
                f"the stage changed its partition_by columns ({', '.join(self.of.by)}) on the way here, so "
                "a group would be split between partitions. Change them in an earlier stage."
            )


def _code(column: pl.Series) -> pl.Series:
    """64 bits that are the same for equal values, whatever the width of their type."""
    if isinstance(column.dtype, pl.String | pl.Binary | pl.Categorical | pl.Enum):
        data = column if column.dtype == pl.Binary else column.cast(pl.String).cast(pl.Binary)
        return pl.Series(list(map(zlib.crc32, data.fill_null(b"").to_list())), dtype=pl.UInt64)
    if column.dtype.is_float():
        # Both zeros are one value, and so are the many bit patterns of NaN.
        numbers = column.cast(pl.Float64).fill_nan(0.0)
        column = numbers.set(numbers.eq_missing(0.0), 0.0).reinterpret(dtype=pl.UInt64)
    return column.to_physical().cast(pl.UInt64, wrap_numerical=True).fill_null(0)
