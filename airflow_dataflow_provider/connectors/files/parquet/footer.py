"""The footer of a Parquet file, which holds its schema and says where its row groups are."""

from __future__ import annotations

import io
import os
import re
from typing import IO, Any

from airflow_dataflow_provider.connectors.files.storage import Location
from airflow_dataflow_provider.engine import DataflowError

MAGIC = b"PAR1"
_ENCRYPTED = b"PARE"

# How Thrift encodes a row count of 0, and a column of type INT96. Searching for these spares most files the
# parsing of their footer by pyarrow. A match is only a hint, since other bytes may look the same.
_NO_ROWS = b"\x16\x00\x19"
_INT96 = re.compile(rb"\x15\x06(?:\x15.\x15|\x25)[\x00\x02\x04]\x18", re.DOTALL)


def read_footer(stored: IO[bytes], file: Location) -> bytes:
    """The footer, as a Parquet file with no data in it."""
    size = stored.seek(0, os.SEEK_END)
    stored.seek(max(size - 8, 0))
    ending = stored.read()
    length = int.from_bytes(ending[:4], "little") + 8
    if ending.endswith(MAGIC) and 8 < length <= size - len(MAGIC):
        stored.seek(size - length)
        return MAGIC + stored.read()
    if ending.endswith(_ENCRYPTED):
        raise DataflowError(f"{file} is an encrypted Parquet file, which cannot be read. Get a plain copy.")
    stored.seek(0)
    if stored.read(len(MAGIC)) == MAGIC:
        raise DataflowError(f"{file} lacks its Parquet footer: it is cut short, or still being written. Get it again.")
    raise DataflowError(f"{file} is not a Parquet file{'' if size else ': it is empty'}. Check the path.")


def may_count_no_rows(footer: bytes) -> bool:
    return _NO_ROWS in footer


def may_have_int96(footer: bytes) -> bool:
    return _INT96.search(footer) is not None


def parse(footer: bytes) -> Any:
    """The footer as pyarrow's `FileMetaData`."""
    import pyarrow.parquet

    # Hide the Arrow types, since pyarrow refuses some that Polars writes.
    return pyarrow.parquet.read_metadata(io.BytesIO(footer.replace(b"ARROW:schema", b"ARROW:hidden")))


def physical_types(metadata: Any, name: str) -> set[str]:
    """How a column is stored, or the fields in it."""
    columns = map(metadata.schema.column, range(metadata.num_columns))
    return {column.physical_type for column in columns if f"{column.path}.".startswith(f"{name}.")}
