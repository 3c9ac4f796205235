"""A local S3 server, and an Airflow connection to it."""

import json
import sys
import uuid
from dataclasses import dataclass
from typing import Any

import pytest

from tests.support._servers import free_port, serving

CONN_ID = "local_s3"
_CREDENTIALS = {"aws_access_key_id": "testing", "aws_secret_access_key": "not-a-real-secret"}


@dataclass
class S3:
    endpoint: str
    env: dict[str, str]
    """What another process needs in order to use `conn_id`. It is already set in this one."""
    client: Any
    conn_id: str = CONN_ID

    def new_bucket(self):
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.client.create_bucket(Bucket=name)
        return name

    def keys(self, bucket):
        return [each["Key"] for each in self.client.list_objects_v2(Bucket=bucket).get("Contents", [])]


@pytest.fixture(scope="session")
def s3():
    for module in ("moto", "s3fs", "airflow.providers.amazon"):
        pytest.importorskip(module)
    import boto3

    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    connection = {
        "conn_type": "aws",
        "login": _CREDENTIALS["aws_access_key_id"],
        "password": _CREDENTIALS["aws_secret_access_key"],
        "extra": {"endpoint_url": endpoint, "region_name": "us-east-1"},
    }
    env = {
        f"AIRFLOW_CONN_{CONN_ID.upper()}": json.dumps(connection),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,  # Even a test that loses its connection stays on this machine.
    }
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with serving(command, port, env):
        yield S3(endpoint, env, boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **_CREDENTIALS))
