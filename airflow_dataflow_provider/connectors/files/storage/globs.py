"""The files that a path names."""

from __future__ import annotations

import contextlib
import glob
import os
import re

from airflow_dataflow_provider.connectors.files.storage.location import Location
from airflow_dataflow_provider.connectors.files.storage.staging import STAGED_SUFFIX
from airflow_dataflow_provider.connectors.files.storage.versions import Version, find_version, listed_version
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
_NOT_DATA_PATTERN = re.compile("|".join(map(re.escape, _NOT_DATA)))


def find_files(pattern: Location) -> dict[Location, Version]:
    """The file itself, or else all that `*`, `?` and `**` match, by name. Finding none is an error."""
    is_glob = "*" in pattern.path or "?" in pattern.path
    # A store may deny that we look at one name, and still list the files that match it.
    with contextlib.suppress(OSError) if is_glob else contextlib.nullcontext():
        if version := find_version(pattern):
            return {pattern: version}
    if is_glob:
        if files := list_files(pattern):
            return files
        problem = f"no file matches {pattern}."
    elif (os.path if pattern.is_local else pattern.fs).isdir(pattern.path):
        raise DataflowError(f"{pattern} is a folder. Name a file, or a glob such as {pattern / '*'}.")
    else:
        problem = f"the file {pattern} does not exist."
    brackets = " Only * and ? are wildcards: brackets stand for themselves." if "[" in pattern.path else ""
    raise DataflowError(f"{problem} Check the path, or use wait_for= if it is still to be written.{brackets}")


def list_files(pattern: Location) -> dict[Location, Version]:
    """The data files that a glob matches now, by name."""
    escaped = pattern.path.replace("[", "[[]")
    if pattern.is_local:
        listing = dict.fromkeys(glob.iglob(escaped, recursive=True))
    else:
        pattern.fs.invalidate_cache()  # Others write to the store too.
        listing = pattern.fs.glob(escaped, detail=True)
    files = {}
    for path in sorted(listing):
        info = listing[path]
        if path.endswith("/") or (info and info["type"] == "directory") or not _is_data(f"/{path}", f"/{pattern.path}"):
            continue
        file = pattern.at(path)
        # A listing does not follow symbolic links.
        if version := listed_version(file, info) if info and info["type"] == "file" else find_version(file):
            files[file] = version
    return files


def _is_data(path: str, pattern: str) -> bool:
    """Whether it is no staged file, and has no part from `_NOT_DATA` but those that the pattern spells out."""
    starts = _NOT_DATA if _NOT_DATA_PATTERN.search(path) else ()
    return not path.endswith(STAGED_SUFFIX) and all(path.count(start) <= pattern.count(start) for start in starts)
