"""Tells whether a file is still the one that was seen before, without reading it."""

from __future__ import annotations

import os
from typing import NamedTuple

from airflow_dataflow_provider.connectors.files.storage.location import Location


class Version(NamedTuple):
    size: int
    tag: str
    """Changes whenever the file is written: its modification time, or an object store's own mark."""


def version_of(file: Location) -> Version:
    if file.is_local:
        status = os.stat(file.path)
        return Version(status.st_size, str(status.st_mtime_ns))
    file.fs.invalidate_cache()
    return Version(file.fs.size(file.path), file.fs.ukey(file.path))
