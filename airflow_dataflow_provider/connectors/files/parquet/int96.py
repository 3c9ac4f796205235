"""INT96, the timestamps of Spark, Hive and Impala: any date, to the nanosecond.

Polars has no such type. Nanoseconds reach only from 1677 to 2262, and it turns other dates into the last of those.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import IO, Any

import polars as pl

from airflow_dataflow_provider.connectors.files.parquet.arrow import decoding, open_file
from airflow_dataflow_provider.connectors.files.storage import Location
from airflow_dataflow_provider.engine import DataflowError, RunContext

_SPARK = b"org.apache.spark.version"
_JULIAN_DAY_ZERO = -2_440_588 * 86_400_000_000
_MAX_MICROSECONDS = 2**63 // 1000


def needs_nanoseconds(stored: IO[bytes], name: str, file: Location, context: RunContext) -> bool:
    """Whether a value in the column is finer than a microsecond. Reads the column to find out."""
    with decoding(file, name):
        coarse, fine = open_file(stored, "us"), open_file(stored, "ns")
        is_fine = is_far = False
        for group in range(coarse.num_row_groups):
            context.check()
            times = list(_times(fine.read_row_group(group, [name])[name]))
            # A date out of range wraps around, and then does not end in 000 either.
            if all((nanos % 1000 == 0).all() for nanos in times):
                continue
            for micros, nanos in zip(_times(coarse.read_row_group(group, [name])[name]), times, strict=True):
                is_fine |= bool((micros * 1000 != nanos).any())  # Both sides wrap around alike.
                is_far |= bool((micros.abs() >= _MAX_MICROSECONDS).any())
    if is_fine and is_far:
        raise DataflowError(
            f"column {name!r} of {file} has both nanoseconds and dates outside 1677 to 2262, and no Polars type holds "
            "both. Have it written in microseconds, or leave the column out with columns=."
        )
    return is_fine


def is_from_spark(metadata: Any) -> bool:
    """Spark has only microseconds, so its files need not be searched for finer values."""
    return _SPARK in (metadata.metadata or ())


def check_range(batch: pl.DataFrame, names: Iterable[str], file: object) -> None:
    """Spark overflows when it writes a date some 290,000 years ahead, which then reads as one before INT96 begins."""
    for name in names:
        values = batch.get_column(name, default=None)
        if values is not None and values.dtype == pl.Datetime("us") and (values.to_physical() < _JULIAN_DAY_ZERO).any():
            raise DataflowError(
                f"column {name!r} of {file} has a timestamp outside the range of its type, INT96. "
                "Have the value corrected, or leave the column out with columns=."
            )


def _times(values: Any) -> Iterator[pl.Series]:
    """The timestamps in a pyarrow column, also those in its lists, structs and maps, as integers."""
    import pyarrow

    if pyarrow.types.is_timestamp(values.type):
        yield pl.Series(values.cast(pyarrow.int64()))
    elif pyarrow.types.is_struct(values.type):
        for field in values.flatten():
            yield from _times(field)
    elif pyarrow.types.is_nested(values.type):
        yield from _times(pyarrow.chunked_array([values.combine_chunks().values]))
