"""An Airflow on CeleryExecutor, all on loopback: Redis, a PostgreSQL database and two workers."""

import contextlib
import shutil
import socket
import subprocess
import uuid

import pytest

from tests.support.airflow import LiveAirflow, free_port, until


@contextlib.contextmanager
def redis(folder):
    """Gives the URL of a Redis server."""
    if not (program := shutil.which("redis-server")):
        pytest.skip("redis-server is not installed")
    port = free_port()
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            until(answers, "Redis", interval=0.05)
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.kill()


@contextlib.contextmanager
def celery_airflow(home, dags, postgres, *, env):
    """Gives a `LiveAirflow` and its two workers' processes. Each worker runs one task at a time."""
    for module in ("airflow.providers.celery", "redis", "asyncpg", "psycopg2"):
        pytest.importorskip(module)
    home.mkdir(parents=True, exist_ok=True)
    database = f"airflow_{uuid.uuid4().hex[:8]}"
    postgres.run(f"CREATE DATABASE {database}")
    place = f"{postgres.uri.partition('://')[2].rpartition('/')[0]}/{database}"
    with redis(home) as broker:
        config = {
            "core.executor": "CeleryExecutor",
            "database.sql_alchemy_conn": f"postgresql+psycopg2://{place}",
            "celery.broker_url": broker,
            "celery.result_backend": broker,
            "celery.operation_timeout": 30,
            "celery.sync_parallelism": 1,
            # How soon the scheduler finds that a worker has died.
            "scheduler.task_instance_heartbeat_timeout": 10,
            "scheduler.task_instance_heartbeat_timeout_detection_interval": 1,
            "workers.min_heartbeat_interval": 1,
        }
        services = ["api-server", "dag-processor", "scheduler"]
        with LiveAirflow(home, dags, config=config, env=env, services=services) as airflow:
            options = ["--concurrency", "1", "--skip-serve-logs", "--without-mingle", "--without-gossip"]
            workers = [
                airflow.start(name, "celery", "worker", *options, "-H", name, "--pid", str(home / f"{name}.pid"))
                for name in ("worker1", "worker2")
            ]
            yield airflow, workers


def process_tree(process):
    import psutil

    root = psutil.Process(process.pid)
    return [root, *root.children(recursive=True)]
