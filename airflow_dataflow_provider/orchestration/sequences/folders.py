"""Whole files and folders under `staging`, on a disk or in an object store."""

from __future__ import annotations

import contextlib
import io
import json
import os
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

from airflow_dataflow_provider.connectors.files.storage import Location
from airflow_dataflow_provider.engine import DataflowError

_BLOCK_BYTES = 2**16


def read(file: Location) -> bytes:
    return Path(file.path).read_bytes() if file.is_local else file.fs.cat_file(file.path)


def fetch(file: Location) -> tuple[str | bytes, int]:
    """The file as Polars reads it fastest, and its CRC-32."""
    if file.is_local:
        return os.path.abspath(file.path), _checksum(file.path)
    data = read(file)
    return data, zlib.crc32(data)


def write(file: Location, fill: Callable[[IO[bytes]], object]) -> int:
    """Have `fill` write the file, and return its CRC-32."""
    try:
        if file.is_local:
            _make_private(Path(file.path).parent)
            with open(file.path, "wb") as stream:
                fill(stream)
            return _checksum(file.path)
        fill(data := io.BytesIO())
        file.fs.pipe_file(file.path, data.getvalue())
        return zlib.crc32(data.getvalue())
    except OSError as error:
        raise DataflowError(
            f"it cannot write {file}: {error.strerror or error}. Give the sequence a staging= with room and access."
        ) from error


def write_json(file: Location, value: object) -> None:
    write(file, lambda stream: stream.write(json.dumps(value, indent=1).encode()))


def children(folder: Location) -> list[Location]:
    if folder.is_local:
        return [folder / name for name in sorted(os.listdir(folder.path))]
    folder.fs.invalidate_cache()
    return [folder.at(path.rstrip("/")) for path in sorted(folder.fs.ls(folder.path, detail=False))]


def is_link(target: Location) -> bool:
    return target.is_local and os.path.islink(target.path)


def remove(target: Location) -> None:
    """Remove a file or a whole folder, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if not target.is_local:
            # Not rm(recursive=True), which would take a * or [ in the path for a pattern.
            target.fs.invalidate_cache()
            for path in target.fs.find(target.path):
                target.fs.rm_file(path)
        elif os.path.isdir(target.path) and not os.path.islink(target.path):
            shutil.rmtree(target.path)
        else:
            os.unlink(target.path)


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _make_private(folder: Path) -> None:
    """Unlike `mkdir(parents=True)`, this closes every folder that it makes to other users."""
    if not folder.is_dir():
        _make_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
