"""Parquet files as Polars scans, wherever they are stored."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from typing import IO, Any, NamedTuple

import polars as pl

from airflow_dataflow_provider.connectors.files.storage import Location
from airflow_dataflow_provider.engine import DataflowError, Output, RunContext

_MAGIC = b"PAR1"
_BATCH_BYTES = 2**20
_MAX_JOINED = 256
_WHOLE_FILE_BYTES = 8 * 2**20
_TINY_FILE_BYTES = 32 * 2**10
_LARGE_FILE_BYTES = 128 * 2**20
_SLICE_BYTES = 8 * 2**20
_WINDOW_BYTES = 128 * 2**20
_REQUEST_BYTES = 32 * 2**20


class _Window(NamedTuple):
    first_row: int
    rows: int
    spans: list[tuple[int, int]]
    """The byte ranges that hold its columns."""


def read_schema(file: Location) -> pl.Schema:
    with naming(file):
        if file.is_local:
            return scan(file.path).collect_schema()
        with _open_remote(file) as stored:
            return scan(_MAGIC + _footer(stored)).collect_schema()


def scan(source: Any, **options: Any) -> pl.LazyFrame:
    return pl.scan_parquet(source, glob=False, hive_partitioning=False, _expand_paths=False, **options)


def scans(file: Location, columns: Collection[str] | None, context: RunContext) -> Iterator[pl.LazyFrame]:
    """Scans that together hold the file's rows, in `columns` at least. Each is good until the next is asked for."""
    if file.is_local:
        yield scan(file.path)
        return
    with _open_remote(file) as stored:
        if stored.size <= _WHOLE_FILE_BYTES:
            yield scan(stored.read())
        else:
            yield from _windows(stored, columns, context)


def is_tiny(file: Location) -> bool:
    return file.is_local and os.path.getsize(file.path) < _TINY_FILE_BYTES


def is_large(file: Location) -> bool:
    return file.is_local and os.path.getsize(file.path) > _LARGE_FILE_BYTES


def short_scans(file: Location) -> Iterator[pl.LazyFrame]:
    """A local file's scan in slices of whole row groups. Polars would else decode far ahead of a slow reader."""
    with file.open_stored() as stored:
        whole = scan(f"/dev/fd/{stored.fileno()}")  # Not by name: the file may be replaced meanwhile.
        whole.collect_schema()
        for window in _plan(_footer(stored), None, _SLICE_BYTES):
            yield whole.slice(window.first_row, window.rows)


def coalesced(outputs: Iterable[Output]) -> Iterator[Output]:
    """Join the tiny batches that small files and narrow filters give, since each step pays for every batch."""
    held: list[pl.DataFrame] = []
    size = 0.0
    for output in outputs:
        if not isinstance(output, pl.DataFrame):
            yield output
            continue
        held.append(output)
        size += output.estimated_size()
        if size >= _BATCH_BYTES or len(held) >= _MAX_JOINED:
            yield pl.concat(held)
            held, size = [], 0
    if held:
        yield pl.concat(held)


@contextlib.contextmanager
def naming(file: Location) -> Iterator[None]:
    """Polars does not say which file it could not decode, and lays a filter's faults on the format too."""
    try:
        yield
    except pl.exceptions.ComputeError as error:
        if "parquet" not in str(error).lower() or "in the following expression" in str(error):
            raise
        raise DataflowError(f"{file} is not a Parquet file, or is damaged. Get the file again.", str(error)) from error


def _open_remote(file: Location) -> Any:
    return file.fs.open(file.path, "rb", cache_type="none")


def _footer(stored: Any) -> bytes:
    size = stored.seek(0, os.SEEK_END)
    stored.seek(max(size - 8, 0))
    ending: bytes = stored.read()
    if not ending.endswith(_MAGIC):
        return ending
    stored.seek(max(size - 8 - int.from_bytes(ending[:4], "little"), 0))
    return bytes(stored.read())


def _windows(stored: Any, columns: Collection[str] | None, context: RunContext) -> Iterator[pl.LazyFrame]:
    """Polars cannot read through fsspec. So copy a few row groups at a time into a file that is otherwise a hole."""
    footer = _footer(stored)
    scan(_MAGIC + footer).collect_schema()
    if context.spill_dir:
        os.makedirs(context.spill_dir, exist_ok=True)
    for first_row, row_count, spans in _plan(footer, columns, _WINDOW_BYTES):
        with tempfile.TemporaryFile(dir=context.spill_dir) as sparse:
            for start, end in spans:
                _copy(stored, sparse, start, end, context)
            sparse.seek(stored.size - len(footer))
            sparse.write(footer)
            sparse.flush()
            yield scan(f"/dev/fd/{sparse.fileno()}").slice(first_row, row_count)


def _plan(footer: bytes, columns: Collection[str] | None, window_bytes: int) -> Iterator[_Window]:
    """Runs of row groups whose `columns` take about `window_bytes`."""
    import pyarrow.parquet

    # Hide Polars' own types, some of which pyarrow refuses: only offsets are needed.
    metadata = pyarrow.parquet.read_metadata(io.BytesIO(_MAGIC + footer.replace(b"ARROW:schema", b"ARROW:hidden")))
    prefixes = ("",) if columns is None else tuple(f"{name}." for name in columns)
    window_bytes = max(window_bytes, len(footer) * 64)  # Each window may have the footer parsed again.
    first_row, rows, size, spans = 0, 0, 0, list[tuple[int, int]]()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if size >= window_bytes:
            yield _Window(first_row, rows, spans)
            first_row, rows, size, spans = first_row + rows, 0, 0, []
        rows += group.num_rows
        for chunk in map(group.column, range(group.num_columns)):
            if f"{chunk.path_in_schema}.".startswith(prefixes):
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                end = start + chunk.total_compressed_size
                size += end - start
                if spans and 0 <= start - spans[-1][1] < 2**16:  # A small gap costs less than a request.
                    start = spans.pop()[0]
                spans.append((start, end))
    yield _Window(first_row, rows, spans)


def _copy(source: IO[bytes], target: IO[bytes], start: int, end: int, context: RunContext) -> None:
    source.seek(start)
    target.seek(start)
    for position in range(start, end, _REQUEST_BYTES):
        context.check()
        target.write(source.read(min(_REQUEST_BYTES, end - position)))
