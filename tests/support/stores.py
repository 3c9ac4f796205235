"""Azure Blob Storage, GCS and SFTP on loopback, each with an Airflow connection and dummy credentials."""

import base64
import contextlib
import getpass
import json
import logging
import os
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from tests.support._servers import free_port, serving
from tests.support.databases import MissingProgram, program

AZURE_ACCOUNT = "testaccount"

# gcsfs reads this on import. Otherwise it asks Google what kind of bucket it has, whatever its endpoint.
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
# It logs the closing of its connections at exit, when pytest has closed the log.
logging.getLogger("asyncssh").setLevel(logging.WARNING)


@dataclass
class Folder:
    """An empty folder in a store, with ways to fill and inspect it that bypass this package."""

    url: str
    conn_id: str
    fs: Any
    path: str

    def put(self, name, content):
        self.fs.pipe_file(f"{self.path}/{name}", content)

    def get(self, name):
        self.fs.invalidate_cache()
        return self.fs.cat_file(f"{self.path}/{name}")

    def names(self):
        self.fs.invalidate_cache()
        return [path.removeprefix(f"{self.path}/") for path in self.fs.find(self.path)]


def _connection(conn_id, **settings):
    return {f"AIRFLOW_CONN_{conn_id.upper()}": json.dumps(settings)}


def _bucket(scheme, conn_id):
    from airflow.sdk.io import get_fs

    fs, name = get_fs(scheme, conn_id), f"bucket-{uuid.uuid4().hex[:12]}"
    fs.mkdir(name)
    return Folder(f"{scheme}://{name}", conn_id, fs, name)


@pytest.fixture(scope="session")
def azure_server(tmp_path_factory):
    azurite = Path(sys.prefix, "azurite/node_modules/.bin/azurite-blob")
    if not azurite.exists():
        pytest.skip("Azurite is not installed. Run: make .venv/azurite/node_modules")
    port, key = free_port(), base64.b64encode(b"not-a-real-key").decode()
    settings = f"AccountName={AZURE_ACCOUNT};AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/{AZURE_ACCOUNT}"
    env = _connection("local_azure", conn_type="wasb", extra={"connection_string": settings})
    command = [azurite, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--disableTelemetry"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    with serving(command, port, env | {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{key}"}, tmp_path_factory.mktemp("azure")):
        yield "local_azure"


@pytest.fixture(scope="session")
def gcs_server(tmp_path_factory):
    pytest.importorskip("gcp_storage_emulator")
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    extra = {"is_anonymous": True, "project": "test", "gcs.endpoint": endpoint}
    env = _connection("local_gcs", conn_type="google_cloud_platform", extra=extra)
    env |= {"STORAGE_EMULATOR_HOST": endpoint, "NO_GCE_CHECK": "true"}
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "-H", "127.0.0.1", "--port", str(port), "-qM"]
    with serving(command, port, env, tmp_path_factory.mktemp("gcs")):
        yield "local_gcs"


@contextlib.contextmanager
def _openssh(folder, conn_id, sftp_options=""):
    """OpenSSH as vendors run it: SFTP and no shell. Gives its connection and port."""
    try:
        sshd = program("sshd")
    except MissingProgram as missing:
        pytest.skip(str(missing))
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # As root, sshd does not start without it.
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port = free_port()
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "user.pub",
        "AuthenticationMethods": "publickey",
        "StrictModes": "no",
        "PidFile": "none",
        "DisableForwarding": "yes",
        "Subsystem": "sftp internal-sftp",
        "ForceCommand": f"internal-sftp {sftp_options}",
    }
    (folder / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    login = {"login": getpass.getuser(), "extra": {"key_file": str(folder / "user")}}
    env = _connection(conn_id, conn_type="sftp", host="127.0.0.1", port=port, **login)
    with serving([sshd, "-D", "-e", "-f", folder / "config"], port, env):
        yield conn_id, port


@pytest.fixture(scope="session")
def sftp_server(tmp_path_factory):
    with _openssh(tmp_path_factory.mktemp("sshd"), "local_sftp") as server:
        yield server


@pytest.fixture(scope="session")
def basic_sftp_server(tmp_path_factory):
    """One that cannot rename over a file, like many that are not OpenSSH."""
    with _openssh(tmp_path_factory.mktemp("sshd"), "basic_sftp", "-P posix-rename") as server:
        yield server


def _sftp_folder(server, tmp_path_factory):
    from fsspec.implementations.local import LocalFileSystem

    (conn_id, port), path = server, str(tmp_path_factory.mktemp("served"))
    return Folder(f"sftp://127.0.0.1:{port}{path}", conn_id, LocalFileSystem(auto_mkdir=True), path)


@pytest.fixture
def s3_folder(s3):
    return _bucket("s3", s3.conn_id)


@pytest.fixture
def gcs_folder(gcs_server):
    return _bucket("gs", gcs_server)


@pytest.fixture
def azure_folder(azure_server):
    folder = _bucket("abfss", azure_server)
    folder.url += f"@{AZURE_ACCOUNT}.dfs.core.windows.net"
    return folder


@pytest.fixture
def sftp_folder(sftp_server, tmp_path_factory):
    return _sftp_folder(sftp_server, tmp_path_factory)


@pytest.fixture
def basic_sftp_folder(basic_sftp_server, tmp_path_factory):
    return _sftp_folder(basic_sftp_server, tmp_path_factory)


@pytest.fixture(params=["s3", "gcs", "azure", "sftp"])
def store(request):
    """A `Folder` in each kind of store."""
    return request.getfixturevalue(f"{request.param}_folder")
