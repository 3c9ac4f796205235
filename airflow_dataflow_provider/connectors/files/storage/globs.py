"""The files that a path names."""

from __future__ import annotations

import glob
import os

from airflow_dataflow_provider.connectors.files.storage.location import Location
from airflow_dataflow_provider.connectors.files.storage.staging import STAGED_SUFFIX
from airflow_dataflow_provider.engine import DataflowError

# What is hidden, the lock of an open workbook, and what Spark and Hadoop keep beside their data.
_NOT_DATA = (
    "/.",
    "/~$",
    "/_SUCCESS",
    "/_temporary/",
    "/_delta_log/",
    "/_spark_metadata/",
    "/_committed_",
    "/_started_",
)


def find_files(pattern: Location) -> list[Location]:
    """The file itself, or else all that `*`, `?` and `**` match, by name. Finding none is an error."""
    system = os.path if pattern.is_local else pattern.fs
    if not pattern.is_local:
        pattern.fs.invalidate_cache()  # Others write to the store too.
    if system.isfile(pattern.path):
        return [pattern]
    if "*" in pattern.path or "?" in pattern.path:
        if paths := sorted(path for path in _matches(pattern) if _is_data(f"/{path}", f"/{pattern.path}")):
            return [pattern.at(path) for path in paths]
        problem = f"no file matches {pattern}."
    elif system.isdir(pattern.path):
        raise DataflowError(f"{pattern} is a folder. Name a file, or a glob such as {pattern / '*'}.")
    else:
        if not pattern.is_local:
            _check_access(pattern)
        problem = f"the file {pattern} does not exist."
    brackets = " Only * and ? are wildcards: brackets stand for themselves." if "[" in pattern.path else ""
    raise DataflowError(f"{problem} Check the path, or use wait_for= if it is still to be written.{brackets}")


def _matches(pattern: Location) -> set[str]:
    escaped = pattern.path.replace("[", "[[]")
    if pattern.is_local:
        return set(filter(os.path.isfile, glob.iglob(escaped, recursive=True)))
    found = pattern.fs.glob(escaped, detail=True)
    return {path for path, info in found.items() if info["type"] == "file" and not path.endswith("/")}


def _is_data(path: str, pattern: str) -> bool:
    return not path.endswith(STAGED_SUFFIX) and all(path.count(start) <= pattern.count(start) for start in _NOT_DATA)


def _check_access(file: Location) -> None:
    """Raise what `isfile` hides: a store that refuses us, or cannot be reached."""
    try:
        file.fs.info(file.path)
    except FileNotFoundError:
        return
