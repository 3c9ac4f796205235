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

from airflow_dataflow_provider.connectors.files.storage import azure, sftp
from airflow_dataflow_provider.engine import DataflowError

_READ_AHEAD_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Location:
    """A file or folder. `str()` of it names it in messages, and holds no connection or credentials."""

    path: str
    """As the operating system, or else `fs`, takes it."""
    scheme: str = ""
    fs: Any = None
    """The fsspec file system of a store; None on a local disk."""
    server: str = ""
    """What follows :// in its URL, where that is not the bucket: `host:port`, or Azure's `container@account`."""

    def __str__(self) -> str:
        if self.is_local:
            return self.path
        bucket, slash, key = self.path.partition("/")
        return f"{self.scheme}://{self.server or bucket}{slash}{key}"

    def __truediv__(self, name: str) -> Location:
        return self.at(os.path.join(self.path, name))

    def at(self, path: str) -> Location:
        """Another path in the same store."""
        if self.scheme in azure.SCHEMES:
            azure.check_name(path)
        return Location(path, self.scheme, self.fs, self.server)

    @property
    def is_local(self) -> bool:
        return self.fs is None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def real_path(self) -> str:
        """Its path, with the symbolic links of a local one followed."""
        return os.path.realpath(self.path) if self.is_local else self.path

    @property
    def uri(self) -> str:
        """Its name in lineage, where Airflow would cut it at a # or ? that is not escaped."""
        if self.is_local:
            return f"file://{quote(os.fsencode(os.path.abspath(self.path)))}"
        return str(self).replace("#", "%23").replace("?", "%3F")

    @property
    def is_gzip(self) -> bool:
        return self.path.lower().endswith(".gz")

    def open_stored(self, *, read_ahead: bool = True) -> IO[bytes]:
        """The file's bytes as they are stored. Turn `read_ahead` off to fetch only parts of an object."""
        if self.is_local:
            return open(self.path, "rb")
        if self.scheme in sftp.SCHEMES:
            return sftp.open_reader(self.fs, self.path)
        options = {"block_size": _READ_AHEAD_BYTES} if read_ahead else {"cache_type": "none"}
        return cast(IO[bytes], self.fs.open(self.path, "rb", **options))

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
