"""Where a file is, and how to read it."""

from __future__ import annotations

import contextlib
import gzip
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, cast
from urllib.parse import quote

from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, RunContext
from airflow_dataflow_provider.optional import missing_extra

PathLike = Any
"""Text, a `pathlib.Path`, an `ObjectStoragePath`, or an XComArg that gives one of these."""

_EXTRAS = {
    **dict.fromkeys(("s3", "s3a", "s3n"), "s3"),
    **dict.fromkeys(("gs", "gcs"), "gcs"),
    **dict.fromkeys(("abfs", "abfss", "adl"), "azure"),
}
_READ_AHEAD_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Location:
    """A file or folder. `str()` of it names it in messages, and holds no connection or credentials."""

    path: str
    """As the operating system, or else `fs`, takes it."""
    scheme: str = ""
    fs: Any = None
    """The fsspec file system of an object store; None on a local disk."""

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str) -> Location:
        return self.at(os.path.join(self.path, name))

    def at(self, path: str) -> Location:
        """Another path in the same store."""
        return Location(path, self.scheme, self.fs)

    @property
    def is_local(self) -> bool:
        return self.fs is None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def uri(self) -> str:
        return f"file://{quote(os.fsencode(os.path.abspath(self.path)))}" if self.is_local else str(self)

    @property
    def is_gzip(self) -> bool:
        return self.path.lower().endswith(".gz")

    def open_stored(self) -> IO[bytes]:
        """The file's bytes as they are stored."""
        if self.is_local:
            return open(self.path, "rb")
        return cast(IO[bytes], self.fs.open(self.path, "rb", block_size=_READ_AHEAD_BYTES))

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The file's bytes, unpacked if its name ends in .gz."""
        with self.open_stored() as stored:
            if not self.is_gzip:
                yield stored
                return
            try:
                with gzip.GzipFile(fileobj=stored) as unpacked:
                    yield cast(IO[bytes], unpacked)
            except EOFError as error:
                raise DataflowError(f"{self} is truncated: its gzip data ends early. Get the file again.") from error
            except (gzip.BadGzipFile, zlib.error) as error:
                raise DataflowError(
                    f"{self} is damaged, or is not gzip. Get the file again, or drop .gz from its name.", str(error)
                ) from error


def path_text(path: PathLike) -> Any:
    """A path object as text, in which Jinja can be rendered. Anything else stays as it is."""
    if hasattr(type(path), "protocol"):  # An ObjectStoragePath, whose text carries its connection.
        return str(path)
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def locate(path: PathLike, conn_id: str | None, context: RunContext) -> Location:
    """Resolve a path or URL. Only a URL of an object store imports Airflow."""
    text = path_text(path)
    if not isinstance(text, str) or not text:
        raise InvalidFlow(f"its path must be text, a Path or an ObjectStoragePath, not {text!r}.")
    scheme, is_url, rest = text.partition("://")
    if not is_url:
        if conn_id:
            raise InvalidFlow(f"it has conn_id={conn_id!r}, but {text} is a local path. Give a URL, such as s3://...")
        return Location(os.path.expanduser(text))
    if scheme in ("file", "local"):
        return Location(rest if rest.startswith("/") else rest.partition("@")[2] or rest)
    # Split by hand: a URL parser would take the ? or # in a key for the start of a query.
    authority, _, key = rest.partition("/")
    if ":" in authority and "@" in rest:
        raise InvalidFlow(f"its {scheme}:// URL holds a password. Put that in a connection, and give its conn_id=.")
    named_connection, _, bucket = authority.rpartition("@")
    return context.call(lambda: _in_store(scheme, bucket, conn_id or named_connection or None)) / key


def _in_store(scheme: str, bucket: str, conn_id: str | None) -> Location:
    from airflow.sdk import BaseHook, ObjectStoragePath
    from airflow.sdk.io import has_fs

    if scheme in _EXTRAS and not has_fs(scheme):
        raise missing_extra(f"The provider for {scheme}://", _EXTRAS[scheme])
    if conn_id:
        BaseHook.get_connection(conn_id)  # Given an unknown one, some hooks fall back on the machine's own account.
    try:
        root = ObjectStoragePath(f"{scheme}://{bucket}/", conn_id=conn_id)
        return Location(root.path, scheme, root.fs)
    except ImportError as error:
        if scheme not in _EXTRAS:
            raise
        raise missing_extra(f"The file system for {scheme}://", _EXTRAS[scheme]) from error
