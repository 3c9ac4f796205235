"""Whole small files and folders under `staging`, on a disk or in an object store."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from airflow_dataflow_provider.engine import DataflowError
from airflow_dataflow_provider.storage import Location


def read(file: Location) -> bytes:
    return Path(file.path).read_bytes() if file.is_local else file.fs.cat_file(file.path)


def write(file: Location, data: bytes) -> None:
    try:
        if file.is_local:
            _make_private(Path(file.path).parent)
            Path(file.path).write_bytes(data)
        else:
            file.fs.pipe_file(file.path, data)
    except OSError as error:
        raise DataflowError(
            f"it cannot write {file}: {error.strerror or error}. Give the sequence a staging= with room and access."
        ) from error


def children(folder: Location) -> list[Location]:
    if folder.is_local:
        return [folder / name for name in sorted(os.listdir(folder.path))]
    folder.fs.invalidate_cache()
    return [folder.at(path.rstrip("/")) for path in sorted(folder.fs.ls(folder.path, detail=False))]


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


def _make_private(folder: Path) -> None:
    """Unlike `mkdir(parents=True)`, this closes every folder that it makes to other users."""
    if not folder.is_dir():
        _make_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
