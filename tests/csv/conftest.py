from typing import NamedTuple

import polars as pl
import pytest

from airflow_dataflow_provider import CsvSource, Dataflow, MemoryDestination
from airflow_dataflow_provider.connectors.files.csv import blocks


class Read(NamedTuple):
    frame: pl.DataFrame
    errors: pl.DataFrame

    @property
    def rows(self):
        assert self.errors.is_empty()
        return self.frame.rows()

    def rejects(self, *facts):
        return self.errors.select(f"_error_{fact}" for fact in facts).rows()


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads some text or bytes as data.csv, or a dict of them as a glob."""
    monkeypatch.chdir(tmp_path)

    def read(content, **options):
        files = content if isinstance(content, dict) else {"data.csv": content}
        for name, data in files.items():
            (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        source = CsvSource(list(files), **options)
        rows, errors = source >> MemoryDestination(), source.errors >> MemoryDestination()
        Dataflow(source).run()
        return Read(rows.frame, errors.frame)

    return read


@pytest.fixture
def block_bytes(monkeypatch):
    """Sets how much is read at a time, so that a small file is cut as a large one is."""

    def set_to(size, head=64):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", size)
        monkeypatch.setattr(blocks, "HEAD_BYTES", head)

    return set_to
