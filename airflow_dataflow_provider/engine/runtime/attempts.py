"""Decides whether this run may finish a load that an earlier attempt began, by what each of them read."""

from __future__ import annotations

import functools
import hashlib
import itertools
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import polars as pl

from airflow_dataflow_provider.engine.model.commits import Attempt, Commit, Published
from airflow_dataflow_provider.engine.model.contracts import Destination, Output, Routed, Source
from airflow_dataflow_provider.engine.model.graph import Graph, Step, reachable
from airflow_dataflow_provider.engine.runtime.environment import Environment

_FILES_NAMED = 3


class Attempts:
    """What this run and earlier ones read. An input is known by its files' names and versions, or else by its rows."""

    def __init__(self, graph: Graph, environment: Environment) -> None:
        self._graph = graph
        self._environment = environment
        self._files: dict[str, Mapping[str, object]] = {}
        self._rows: dict[str, _RowDigest] = {}
        self._ended: set[str] = set()
        self._commits: list[Commit] = []

    @functools.cached_property
    def current(self) -> Attempt | None:
        """None where nothing is retried."""
        return self._environment.attempt()

    @functools.cached_property
    def is_recorded(self) -> bool:
        """Whether a destination may want to know the rows that were read."""
        keeps = any(isinstance(step.component, Destination) and step.component.keeps_ledger for step in self._graph)
        return keeps and self.current is not None

    # Inputs

    def note_files(self, source: str, versions: Mapping[str, object]) -> None:
        self._files[source] = versions

    def has_read(self, file: str) -> bool:
        return any(file in versions for versions in list(self._files.values()))

    def note_output(self, source: str, output: Output) -> None:
        if source not in self._files:
            self._rows.setdefault(source, _RowDigest()).add(output)

    def note_end(self, source: str) -> None:
        self._ended.add(source)

    def stamp(self, *, replaced_input: str | None = None) -> dict[str, Any]:
        """This attempt and its inputs, as JSON for a later one's `Commit`."""
        assert self.current is not None
        upstream = self._upstream if replaced_input is None else None  # Only a table can be emptied unseen.
        _, try_id, number, series, is_first = self.current
        files = list(itertools.islice((file for each in list(self._files.values()) for file in each), _FILES_NAMED))
        attempt = {"id": try_id, "number": number, "series": series, "is_first": is_first}
        return attempt | {"upstream": upstream, "inputs": self._digests(replaced_input), "files": files}

    # Earlier attempts

    def look_back(self, commits_of: Callable[[str, Destination], Iterable[Commit]]) -> None:
        """Once, before any destination opens."""
        if self.current is None or self.current.is_first:
            return
        found = (
            commits_of(step.name, step.component) for step in self._graph if isinstance(step.component, Destination)
        )
        commits = list({id(commit): commit for each in found for commit in each}.values())
        for commit in commits:
            upstream = commit.stamp and commit.stamp["upstream"]
            if upstream and not self._is_retry_of(commit) and upstream != self._upstream:
                raise commit.refusal("a task upstream has run since, and may have changed what was loaded")
        self._commits = commits

    def published(self, destination: str) -> Published | None:
        return next((each.published[destination] for each in self._commits if destination in each.published), None)

    def check(self, destination: Step, rows: int) -> None:
        """Before a destination is published, or is reported as already published."""
        published = self.published(destination.name)
        for commit in self._commits:
            is_strict = commit.stamp is None or not self._is_retry_of(commit)
            for source in (
                self._changed_sources(destination, commit, is_published=published is not None) if commit.stamp else ()
            ):
                # An automatic retry leaves the rows that have come since to the next run. A new file would be lost.
                if published is None or source in self._files or is_strict:
                    raise commit.refusal(f"{source} now reads other {'files' if source in self._files else 'rows'}")
            if is_strict and destination.name in commit.published and published and published.rows not in (None, rows):
                raise commit.refusal(f"that was from {published.rows:,} rows, where this try has {rows:,}")

    def _changed_sources(self, destination: Step, commit: Commit, *, is_published: bool) -> Iterable[str]:
        def feeders(step: Step) -> list[Step]:
            published = None if step is destination else self.published(step.name)
            return [] if published and published.rejects else [edge.source for edge in step.edges_in]

        assert commit.stamp is not None
        then, now = commit.stamp["inputs"], self._digests(commit.replaced_input)
        for name in (step.name for step in reachable([destination], feeders) if step.name in now):
            if not is_published and commit.replaced_input in self._files.get(name, ()):
                yield name
            elif then.get(name, "") is not None:  # Otherwise it had not ended, and gave that commit no rows.
                # Automatic names move when a source is added.
                candidates = [then[name]] if then.keys() == now.keys() else then.values()
                if now[name] is None or now[name] not in candidates:
                    yield name

    def _is_retry_of(self, commit: Commit) -> bool:
        current, stamp = self.current, commit.stamp
        assert current is not None and stamp is not None
        return stamp["series"] == current.series and (stamp["number"] < current.number or stamp["id"] == current.id)

    @functools.cached_property
    def _upstream(self) -> str:
        return _digest(self._environment.upstream_runs())

    def _digests(self, left_out: str | None) -> dict[str, str | None]:
        """None for a source whose input is not known."""

        def digest(name: str) -> str | None:
            if name in self._files:
                return _digest(sorted(each for each in self._files[name].items() if each[0] != left_out))
            return _digest(vars(self._rows.get(name, _RowDigest()))) if name in self._ended else None

        return {step.name: digest(step.name) for step in self._graph if isinstance(step.component, Source)}


class _RowDigest:
    """The same in any order and any batches. Another version of Polars gives another, which counts as other rows."""

    def __init__(self) -> None:
        self.columns: list[str] = []
        self.rows = self.rejected = self.total = 0

    def add(self, output: Output) -> None:
        batch = output.batch if isinstance(output, Routed) else output
        if not isinstance(batch, pl.DataFrame):
            self.rejected += len(batch)
        elif batch.height:
            self.columns, self.rows = sorted(batch.columns), self.rows + batch.height
            self.total = (self.total + _sum_of_hashes(batch)) % 2**64


def _sum_of_hashes(batch: pl.DataFrame) -> int:
    if pl.Object in batch.dtypes:  # Nothing tells whether these are the same next time.
        return uuid.uuid4().int
    as_text = batch.cast({pl.selectors.categorical() | pl.selectors.enum(): pl.String})  # Their codes vary.
    return int(as_text.hash_rows().sum())


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
