"""Follows one run on a `LiveAirflow`."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tests.support.airflow import LiveAirflow

PATIENCE = 360
FINISHED = ("success", "failed", "skipped", "upstream_failed")


def until(probe, what, timeout=PATIENCE, interval=0.3):
    """Return the first true value of `probe()`. `what` is text, or a function that gives it on a timeout."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(interval)
    return value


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
            return next((state for state in self._stored_states("dag_run") if state in FINISHED), None)

        return until(ended, lambda: f"{self.dag_id} to end: {self.states()}", timeout)

    def succeeds(self, timeout=PATIENCE):
        """Wait for the run to end well, or fail with the logs of its failed tasks."""
        if self.wait(timeout) != "success":
            failed = [ti for ti in self.tasks().values() if ti["state"] == "failed"]
            logs = "\n".join(self.log(ti["task_id"], ti["map_index"])[-3000:] for ti in failed)
            raise AssertionError(f"{self.dag_id} failed: {self.states()}\n{logs}")
        return self

    def wait_for_task(self, name, *states, timeout=PATIENCE):
        """Wait until a task is in one of `states`, by default any final one, and return its description."""

        states = states or FINISHED

        def reached():
            stored = self._stored_states("task_instance", task_id=name.partition("[")[0])
            ti = set(stored) & set(states) and self.tasks().get(name)
            return ti and ti["state"] in states and ti

        return until(reached, lambda: f"{name} to be {states}: {self.states()}", timeout)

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

    def _stored_states(self, table, **where):
        where |= {"dag_id": self.dag_id, "run_id": self.run_id}
        conditions = " AND ".join(f"{name} = :{name}" for name in where)
        return self.airflow.column(f"SELECT state FROM {table} WHERE {conditions}", **where)
