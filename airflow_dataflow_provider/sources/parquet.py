from __future__ import annotations

import polars as pl

from airflow_dataflow_provider.sources.file import FileSource


class ParquetSource(FileSource):
    """Reads Parquet files."""

    def __init__(self, path, *, filter=None, **options):
        super().__init__(path, **options)
        self.filter = filter

    def read_files(self, files, own, context):
        def scan(part):
            rows = pl.scan_parquet([f.path if f.is_local else f.fs.cat_file(f.path) for f in part], glob=False)
            rows = rows if self.filter is None else rows.filter(self.filter)
            return rows if self.columns is None else rows.select(pl.selectors.by_name(self.columns))

        yield pl.DataFrame(schema=scan(files[:1]).collect_schema())
        if own := list(own):
            yield from scan(own).collect_batches()
