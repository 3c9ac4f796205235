"""Where Azure Blob Storage differs from the other object stores."""

from __future__ import annotations

import time
from typing import Any

from airflow_dataflow_provider.engine import DataflowError

SCHEMES = ("abfs", "abfss", "adl")

_POLL_SECONDS = 0.5
_STALL_SECONDS = 600


def check_name(path: str) -> None:
    """adlfs parses a path as a URL, so it would read or write another blob than the one named."""
    if "#" in path or path.endswith("?"):
        raise DataflowError(
            f"the Azure path {path} has a # in it or a ? at its end, where Azure's file system (adlfs) cuts it short. "
            "Use another name, or * in a glob."
        )


def await_copy(fs: Any, path: str) -> None:
    """Wait until the copy to `path` has ended. adlfs only starts it, and deleting its source would stop it."""
    from fsspec.asyn import sync

    container, _, name = path.partition("/")
    blob = fs.service_client.get_blob_client(container, name)
    progress, deadline = None, time.monotonic() + _STALL_SECONDS
    while (copy := sync(fs.loop, blob.get_blob_properties).copy).status == "pending" and time.monotonic() < deadline:
        if copy.progress != progress:
            progress, deadline = copy.progress, time.monotonic() + _STALL_SECONDS
        time.sleep(_POLL_SECONDS)
    if copy.status != "success":
        raise DataflowError(
            f"Azure did not finish copying the new {path} into place (its status is {copy.status}), "
            "so that blob may be incomplete. Run the task again.",
            copy.status_description or "",
        )
