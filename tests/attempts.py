"""The tries of a task, for flows that run without Airflow."""

from airflow_dataflow_provider.engine import Attempt as Try
from airflow_dataflow_provider.engine import Environment, TaskKey


class Task:
    """Stands for a task instance, with the counters that Airflow keeps for it."""

    def __init__(self, name="load"):
        self.key = TaskKey("dag", "run", name)
        self.tries = self.clears = self.upstream_runs = 0
        self.load_of_version_1 = None

    def retry(self):
        """The environment of its next try."""
        self.tries += 1
        return Attempt(self)

    def clear(self, *, upstream=False):
        self.clears += 1
        self.upstream_runs += upstream
        return self.retry()


class Attempt(Environment):
    """One try. Unless `succeed` is called, it stands for one that died after all that it did."""

    def __init__(self, task=None):
        self.task, self.assets, self._endings = task or Task(), [], []
        tries = self.task.tries
        self._attempt = Try(self.task.key, str(tries), tries, str(self.task.clears), tries <= 1)

    def attempt(self):
        return self._attempt

    def upstream_runs(self):
        return self.task.upstream_runs

    def load_of_version_1(self):
        return self.task.load_of_version_1

    def when_succeeded(self, call):
        self._endings.append(call)

    def succeed(self):
        for call in self._endings:
            call()

    def asset_used(self, uri, *, written):
        self.assets.append((uri, written))
