"""A real Airflow on loopback: scheduler, API server, DAG processor and triggerer, with SQLite and parallel tasks.

Tests take the `airflow` fixture and carry `xdist_group("airflow")`. Elsewhere, use `with LiveAirflow(home) as airflow`.
A run mostly waits, so let tests go `@side_by_side`, or trigger all of a module's runs in one fixture.
"""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import secrets
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PATIENCE = 180
FINISHED = ("success", "failed", "skipped", "upstream_failed")
ROLES = {"admin": "admin", "viewer": "viewer", "outsider": ""}
SERVICES = {
    "api-server": [],
    "dag-processor": [],
    "scheduler": ["--skip-serve-logs"],
    "triggerer": ["--skip-serve-logs"],
}


def until(probe, what, timeout=PATIENCE, interval=0.3):
    """Return the first true value of `probe()`. `what` is text, or a function that gives it on a timeout."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(interval)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class LiveAirflow:
    """Starts on entry and stops on exit.

    Args:
        home: A folder for AIRFLOW_HOME. Each service logs to `<name>.log` there.
        dags: DAG folders or single files.
        config: Overrides, as `{"core.executor": "CeleryExecutor"}`.
        env: More environment variables, such as `AIRFLOW_CONN_*`.
        services: Which of `SERVICES` to start.
    """

    def __init__(self, home, dags=(ROOT / "dags", ROOT / "tests/dags"), *, config=None, env=None, services=SERVICES):
        self.home = Path(home)
        port = (config or {}).get("api.port") or free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.passwords = {user: secrets.token_hex(8) for user in ROLES}
        self._services = services
        self._processes = {}
        self._tokens = {}
        bundle = "airflow.dag_processing.bundles.local.LocalDagBundle"
        self._bundles = {f"dags{number}": Path(path) for number, path in enumerate(dags)}
        bundles = [{"name": n, "classpath": bundle, "kwargs": {"path": str(p)}} for n, p in self._bundles.items()]
        settings = {
            "api.host": "127.0.0.1",
            "api.port": port,
            "api.base_url": self.url,
            "api_auth.jwt_secret": secrets.token_hex(32),
            "core.load_examples": False,
            "core.dags_are_paused_at_creation": False,
            "core.dagbag_import_timeout": PATIENCE,
            "core.hostname_callable": "socket.gethostname",
            "core.min_serialized_dag_update_interval": 0,
            "core.parallelism": 24,
            "core.simple_auth_manager_users": ",".join(f"{user}:{role}" for user, role in ROLES.items()),
            "core.simple_auth_manager_passwords_file": self.home / "passwords.json",
            "dag_processor.dag_bundle_config_list": json.dumps(bundles),
            "dag_processor.dag_bundle_storage_path": self.home / "bundles",
            "dag_processor.dag_file_processor_timeout": PATIENCE,
            "dag_processor.min_file_process_interval": 3600,
            "logging.namespace_levels": "http.access=WARNING",
            "scheduler.scheduler_idle_sleep_time": 0.5,
            "scheduler.use_job_schedule": False,
            "workers.execution_api_timeout": 60,
        } | (config or {})
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")},
            **{f"AIRFLOW__{name.replace('.', '__').upper()}": str(value) for name, value in settings.items()},
            "AIRFLOW_HOME": str(self.home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "NO_PROXY": "127.0.0.1",
            "PYTHONDONTWRITEBYTECODE": "",  # Each service and task would compile its imports again.
            **(env or {}),
        }

    def __enter__(self):
        import httpx

        self.home.mkdir(parents=True, exist_ok=True)
        (self.home / "passwords.json").write_text(json.dumps(self.passwords))
        self._client = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self.cli("db", "migrate")
        try:
            for name in self._services:
                self.start(name, name, *SERVICES[name])
            until(self._answers, f"the API server; see {self.home}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        import psutil

        # Tasks put themselves in groups of their own, so follow the tree.
        processes = []
        for service in self._processes.values():
            with contextlib.suppress(psutil.NoSuchProcess):
                processes += [psutil.Process(service.pid), *psutil.Process(service.pid).children(recursive=True)]
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        for service in self._processes.values():
            service.wait()
        self._client.close()

    def cli(self, *arguments, check=True, env=None):
        """Run an `airflow` command to its end."""
        env = self.env | (env or {})
        done = subprocess.run(["airflow", *arguments], env=env, cwd=self.home, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def start(self, name, *arguments, env=None):
        """Start a long-running `airflow` command, such as a Celery worker. It is stopped with the rest."""
        with (self.home / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                ["airflow", *arguments], env=self.env | (env or {}), cwd=self.home, stdout=log, stderr=log
            )
        return self._processes[name]

    def copy_database(self, path):
        """For `airflow dags test`, whose run the scheduler would otherwise take over. It saves a migration."""
        with contextlib.closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database:
            database.execute("VACUUM INTO ?", [str(path)])

    def token(self, user="admin"):
        if user not in self._tokens:
            answer = self._client.post("/auth/token", json={"username": user, "password": self.passwords[user]})
            self._tokens[user] = answer.raise_for_status().json()["access_token"]
        return self._tokens[user]

    def request(self, method, path, user="admin", **options):
        """The response from any path of the server, as "admin", "viewer", "outsider" (no role) or None (no login)."""
        headers = {"Authorization": f"Bearer {self.token(user)}"} if user else {}
        return self._client.request(method, path, headers=headers, **options)

    def api(self, method, path, **options):
        """The JSON from a call under /api/v2, which has to succeed."""
        answer = self.request(method, f"/api/v2{path}", **options)
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def add_connection(self, conn_id, conn_type, **fields):
        """`fields` are host, port, login, password, schema and extra (JSON text)."""
        self.api("POST", "/connections", json={"connection_id": conn_id, "conn_type": conn_type, **fields})

    def await_dag(self, dag_id):
        """Wait until it is parsed. Fail at once if a file that names it cannot be imported."""

        def parsed():
            if self.request("GET", f"/api/v2/dags/{dag_id}").is_success:
                return True
            for error in self.api("GET", "/importErrors")["import_errors"]:
                source = self._bundles[error["bundle_name"]] / error["filename"]
                assert f'"{dag_id}"' not in source.read_text(), error["stack_trace"]
            return False

        until(parsed, f"the DAG {dag_id}; see {self.home}", interval=1)

    def trigger(self, dag_id, conf=None, *, run_id=None, logical_date=None):
        """Start a run, once its DAG is parsed."""
        self.await_dag(dag_id)
        body = {"dag_run_id": run_id or f"run_{secrets.token_hex(4)}", "logical_date": logical_date, "conf": conf or {}}
        return DagRun(self, dag_id, self.api("POST", f"/dags/{dag_id}/dagRuns", json=body)["dag_run_id"])

    def _answers(self):
        import httpx

        for name, process in self._processes.items():
            assert process.poll() is None, (self.home / f"{name}.log").read_text()[-4000:]
        with contextlib.suppress(httpx.TransportError):
            return self._client.get("/api/v2/version").is_success


@dataclass
class DagRun:
    """One run. Where a method gives several tasks, a mapped one is named `task[0]`."""

    airflow: LiveAirflow
    dag_id: str
    run_id: str

    @property
    def path(self):
        return f"/dags/{self.dag_id}/dagRuns/{self.run_id}"

    def tasks(self):
        """Each task instance as the REST API describes it: state, try_number, pid, start_date and so on."""
        found = self.airflow.api("GET", f"{self.path}/taskInstances", params={"limit": 100})["task_instances"]
        return {ti["task_id"] + (f"[{ti['map_index']}]" if ti["map_index"] >= 0 else ""): ti for ti in found}

    def states(self):
        return {name: ti["state"] for name, ti in self.tasks().items()}

    def wait(self, timeout=PATIENCE):
        """Wait for the run to end, and return its state."""

        def ended():
            state = self.airflow.api("GET", self.path)["state"]
            return state in FINISHED and state

        return until(ended, lambda: f"{self.dag_id} to end: {self.states()}", timeout, interval=0.5)

    def succeeds(self, timeout=PATIENCE):
        """Wait for the run to end well, or fail with the logs of its failed tasks."""
        if self.wait(timeout) != "success":
            failed = [ti for ti in self.tasks().values() if ti["state"] == "failed"]
            logs = "\n".join(self.log(ti["task_id"], ti["map_index"])[-3000:] for ti in failed)
            raise AssertionError(f"{self.dag_id} failed: {self.states()}\n{logs}")
        return self

    def wait_for_task(self, name, *states, timeout=PATIENCE):
        """Wait until a task is in one of `states`, by default any final one, and return its description."""

        def reached():
            ti = self.tasks().get(name)
            return ti and ti["state"] in (states or FINISHED) and ti

        return until(reached, lambda: f"{name} to be {states or FINISHED}: {self.states()}", timeout, interval=0.5)

    def xcom(self, task_id, key="return_value", map_index=-1):
        """The value, or None if there is none."""
        path = f"/api/v2{self.path}/taskInstances/{task_id}/xcomEntries/{key}"
        answer = self.airflow.request("GET", path, params={"map_index": map_index})
        return None if answer.status_code == 404 else answer.raise_for_status().json()["value"]

    def log(self, task_id, map_index=-1):
        """The messages and exceptions of all of a task's tries so far, one on each line."""
        folder = self.airflow.home / "logs" / f"dag_id={self.dag_id}" / f"run_id={self.run_id}" / f"task_id={task_id}"
        lines = []
        for path in sorted(folder.rglob("*.log"), key=lambda path: path.stat().st_mtime):
            if map_index < 0 or f"map_index={map_index}" in path.parts:
                for record in map(json.loads, path.read_text().split("\n")[:-1]):
                    lines.append(str(record.get("event")))
                    lines += [f"{each['exc_type']}: {each['exc_value']}" for each in record.get("error_detail") or ()]
        return "\n".join(lines)

    def clear(self, *task_ids):
        """Clear these tasks, or with none named the whole run."""
        if task_ids:
            body = {"dry_run": False, "only_failed": False, "dag_run_id": self.run_id, "task_ids": task_ids}
            self.airflow.api("POST", f"/dags/{self.dag_id}/clearTaskInstances", json=body)
        else:
            self.airflow.api("POST", f"{self.path}/clear", json={"dry_run": False})
        return self

    def mark(self, task_id, state):
        self.airflow.api("PATCH", f"{self.path}/taskInstances/{task_id}", json={"new_state": state})


@pytest.fixture(scope="session")
def airflow(tmp_path_factory):
    """The one Airflow of a test session. LIVE_DAGS, a list of paths like PATH, narrows the DAGs that it loads."""
    chosen = [Path(path).resolve() for path in os.environ.get("LIVE_DAGS", "").split(os.pathsep) if path]
    with LiveAirflow(tmp_path_factory.mktemp("airflow"), *([chosen] if chosen else [])) as live:
        yield live


def side_by_side(test):
    """Run this test along with the others so marked. It takes `airflow`, an empty `folder`, and no other fixture."""

    def report(request, _side_by_side, **parameters):
        _side_by_side[request.node.nodeid].result()

    names = ["request", "_side_by_side", *list(inspect.signature(test).parameters)[2:]]
    report.__signature__ = inspect.Signature([inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in names])
    report.scenario = test
    return pytest.mark.xdist_group("airflow")(report)


@pytest.fixture(scope="session")
def _side_by_side(request, airflow, tmp_path_factory):
    pool, outcomes = ThreadPoolExecutor(8), {}
    for item in request.session.items:
        if scenario := getattr(getattr(item, "function", None), "scenario", None):
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            outcomes[item.nodeid] = pool.submit(scenario, airflow, tmp_path_factory.mktemp("live"), **parameters)
    yield outcomes
    pool.shutdown(wait=False, cancel_futures=True)
