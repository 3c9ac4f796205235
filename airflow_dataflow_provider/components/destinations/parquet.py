from __future__ import annotations

from typing import IO, Literal, Unpack, get_args

import polars as pl

from airflow_dataflow_provider.components.destinations.file import FileDestination, FileDestinationOptions
from airflow_dataflow_provider.connectors.files.parquet.writer import ParquetWriter
from airflow_dataflow_provider.connectors.files.storage import PathLike
from airflow_dataflow_provider.engine import InvalidFlow, RunContext, Writer

Compression = Literal["snappy", "zstd", "gzip", "lz4", "brotli", "uncompressed"]


class ParquetDestination(FileDestination):
    """Writes a Parquet file, which appears whole or not at all.

    Args:
        path: A local path, or a URL such as `s3://bucket/key.parquet`. Templated.
        compression: "snappy", "zstd", "gzip", "lz4", "brotli" or "uncompressed".
        conn_id: The Airflow connection of the object store. Templated.

    Example:
        >>> source = MemorySource([{"id": 1, "city": "Oslo"}, {"id": 2, "city": "Lima"}])
        >>> _ = Dataflow(source >> ParquetDestination("cities.parquet")).run()
        >>> show(pl.read_parquet("cities.parquet"))
        | id | city |
        |----|------|
        | 1  | Oslo |
        | 2  | Lima |
    """

    is_text = False

    def __init__(
        self, path: PathLike, *, compression: Compression = "snappy", **options: Unpack[FileDestinationOptions]
    ) -> None:
        super().__init__(path, **options)
        if compression not in get_args(Compression):
            raise InvalidFlow(f"{self}: compression is one of {', '.join(get_args(Compression))}; not {compression!r}.")
        self.compression = compression

    def encode(self, stream: IO[bytes], schema: pl.Schema, context: RunContext) -> Writer:
        return ParquetWriter(stream, schema, context, self.compression)
