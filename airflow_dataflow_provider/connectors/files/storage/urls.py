"""Turns a path or URL into a `Location`, connecting to its store through Airflow."""

from __future__ import annotations

import os
from typing import Any

from airflow_dataflow_provider.connectors.files.storage import azure, sftp
from airflow_dataflow_provider.connectors.files.storage.location import Location
from airflow_dataflow_provider.engine import InvalidFlow, RunContext
from airflow_dataflow_provider.optional import missing_extra

PathLike = Any
"""Text, a `pathlib.Path`, an `ObjectStoragePath`, or an XComArg that gives one of these."""

_EXTRAS = {
    **dict.fromkeys(("s3", "s3a", "s3n"), "s3"),
    **dict.fromkeys(("gs", "gcs"), "gcs"),
    **dict.fromkeys(azure.SCHEMES, "azure"),
    **dict.fromkeys(sftp.SCHEMES, "sftp"),
}


def path_text(path: PathLike) -> Any:
    """A path object as text, in which Jinja can be rendered. Anything else stays as it is."""
    if hasattr(type(path), "protocol"):  # An ObjectStoragePath, whose text carries its connection.
        return str(path)
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def locate(path: PathLike, conn_id: str | None, context: RunContext) -> Location:
    """Resolve a path or URL. Only the URL of a store imports Airflow."""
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
    user, _, host = authority.rpartition("@")
    has_port = scheme in sftp.SCHEMES and ":" not in user and host.rpartition(":")[2].isdigit()
    if ":" in authority and "@" in rest and not has_port:
        raise InvalidFlow(f"its {scheme}:// URL holds a password. Put that in a connection, and give its conn_id=.")
    return context.call(lambda: _root(scheme, user, host, conn_id)) / key


def _root(scheme: str, user: str, host: str, conn_id: str | None) -> Location:
    """The folder that `scheme://user@host/` stands for. In Airflow's URLs, `user` is the name of a connection."""
    if scheme in sftp.SCHEMES:
        return _sftp_root(scheme, host, conn_id or user)
    if scheme in azure.SCHEMES and "." in host:  # A container's name has no dot.
        return _azure_root(scheme, user, host, conn_id)
    return _connect(scheme, host, conn_id or user or None)


def _azure_root(scheme: str, container: str, host: str, conn_id: str | None) -> Location:
    if not container or not conn_id:
        raise InvalidFlow(
            f"to reach {host}, write its path as text, {scheme}://container@{host}/name, and give conn_id= too."
        )
    root = _connect(scheme, container, conn_id)
    account = root.fs.service_client.account_name
    if account and account.lower() != host.partition(".")[0].lower():
        raise InvalidFlow(f"its URL names {host}, but the connection {conn_id!r} is to the account {account!r}.")
    return Location(root.path, scheme, root.fs, f"{container}@{host}")


def _sftp_root(scheme: str, host: str, conn_id: str) -> Location:
    from airflow.sdk import BaseHook

    if not conn_id:
        raise InvalidFlow(f"its {scheme}:// URL needs a connection. Give conn_id=.")
    connection = BaseHook.get_connection(conn_id)
    server = f"{connection.host}:{connection.port or 22}"
    if host.lower() not in ("", str(connection.host).lower(), server.lower()):
        raise InvalidFlow(
            f"its URL names the server {host}, but the connection {conn_id!r} is to {server}. "
            f"Name that server, or none, as in {scheme}:///folder/name."
        )
    return Location("/", scheme, _connect(scheme, host, conn_id).fs, server)


def _connect(scheme: str, bucket: str, conn_id: str | None) -> Location:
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
