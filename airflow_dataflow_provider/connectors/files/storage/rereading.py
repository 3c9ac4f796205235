"""Keeps the retry of a flow that replaces a file which it reads from working on its own result."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Sequence

from airflow_dataflow_provider.connectors.files.storage.location import Location
from airflow_dataflow_provider.connectors.files.storage.staging import StagedFile
from airflow_dataflow_provider.engine import DataflowError, RunContext


def note_read(files: Sequence[Location], context: RunContext) -> None:
    _files_read(context).extend(files)


class Rewrite:
    """The replacing of a file that this run has read. The load's notes tell the old file from the new one."""

    def __init__(self, staged: StagedFile, context: RunContext) -> None:
        self._staged = staged
        self._context = context
        self._file = _digest(_real_path(staged.target))

    @classmethod
    def of(cls, staged: StagedFile, context: RunContext) -> Rewrite | None:
        namesakes = [file for file in _files_read(context) if file.name == staged.target.name]
        return cls(staged, context) if _real_path(staged.target) in map(_real_path, namesakes) else None

    def is_done(self) -> bool:
        """Whether an earlier attempt has published it. Raises where carrying on could give wrong rows."""
        target = self._staged.target
        notes = [note.split("-") for note in self._context.environment.load_notes() if note.startswith(self._file)]
        if not notes or _version(target) in [old for _, old, _ in notes]:
            return False
        if _fingerprint(target) not in [new for _, _, new in notes]:
            doubt = "it has changed again since"
        elif self._context.has_siblings:
            doubt = "its other destinations would get the new rows in place of the old"
        else:
            return True
        raise DataflowError(
            f"an earlier attempt set out to replace {target}, which this flow reads, and {doubt}. "
            "Check the files and mark the task successful; a clear then runs it afresh."
        )

    def begin(self) -> None:
        old, new = _version(self._staged.target), _fingerprint(self._staged.hidden)
        self._context.environment.add_load_note(f"{self._file}-{old}-{new}")


def _files_read(context: RunContext) -> list[Location]:
    return context.shared("files read", lambda: contextlib.nullcontext([]))


def _real_path(file: Location) -> str:
    return os.path.realpath(file.path) if file.is_local else str(file)


def _fingerprint(file: Location) -> str:
    """What publishing keeps of a file."""
    if file.is_local:
        status = os.stat(file.path)
        return _digest((status.st_size, status.st_mtime_ns))
    file.fs.invalidate_cache()
    return _digest(file.fs.size(file.path))


def _version(file: Location) -> str:
    """What publishing changes."""
    return _digest((_fingerprint(file), file.is_local or file.fs.ukey(file.path)))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
