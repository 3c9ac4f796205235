"""What stages tell one another through XCom: where their rows are, never the rows."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from airflow_dataflow_provider.engine import DataflowError
from airflow_dataflow_provider.orchestration.sequences.stage_graph import StageGraph
from airflow_dataflow_provider.orchestration.signals.probe import map_index_in

XCOM_KEY = "hand_off"
PASSED_ON = {"passed_on": True}
"""What a pause or a skipped stage pushes. The next stage then reads the stages before it."""


class Stored(NamedTuple):
    """A stage's hand-off."""

    addresses: list[str]
    editions: dict[str, str]
    """For this stage and each earlier one, a digest of the attempt that the rows come from."""


class Addresses:
    """Finds the hand-offs of earlier stages, for one task. `map_index` is that of a mapped group, or else -1."""

    def __init__(self, graph: StageGraph, ti: Any, map_index: int, staging: object) -> None:
        self._graph = graph
        self._ti = ti
        self._map_index = map_index
        self._staging = staging
        self._xcoms: dict[str, list[dict[str, Any]]] = {}

    def find(self, stages: Iterable[str]) -> dict[str, Stored]:
        """What these stages hand on, by the stage that wrote it, in the sequence's order."""
        found: dict[str, Stored] = {}
        for name in stages:
            stage = self._graph[name]
            if not stage.may_write and not stage.is_pause:
                continue
            xcoms = self._read_xcoms(name)
            if xcoms[0].get("passed_on"):
                found |= self.find(self._graph.passed_on_by(name))
            elif xcoms[0].get("address"):
                addresses = [xcom["address"] for xcom in xcoms]
                editions = self.agree((name, xcom["editions"]) for xcom in xcoms)
                edition = hashlib.sha256(" ".join(addresses).encode()).hexdigest()[:16]
                found[name] = Stored(addresses, editions | {name: edition})
        return {name: found[name] for name in self._graph.stages if name in found}

    def agree(self, inputs: Iterable[tuple[str, Mapping[str, str]]]) -> dict[str, str]:
        """Refuse to mix rows from before and after a stage was cleared."""
        seen: dict[str, tuple[str, str]] = {}
        for reader, editions in inputs:
            for name, edition in editions.items():
                other, expected = seen.setdefault(name, (reader, edition))
                if edition != expected:
                    readers = f"The partitions of {reader}" if other == reader else f"{other} and {reader}"
                    raise DataflowError(
                        f"{readers} hold rows from different runs of {name}, which was cleared in between. "
                        f"Clear the stages after {name} together, with their downstream tasks."
                    )
        return {name: edition for name, (_, edition) in seen.items()}

    def _read_xcoms(self, name: str) -> list[dict[str, Any]]:
        if name not in self._xcoms:
            stage = self._graph[name]
            count = stage.tasks
            indexes = range(count) if stage.partitioning else [self._map_index]
            states = task_states(self._ti, stage.task_id)  # A task that failed keeps its XComs.
            xcoms = []
            for index in indexes:
                state = states.get(index)
                xcom = self._ti.xcom_pull(stage.task_id, key=XCOM_KEY, map_indexes=index)
                if xcom is None or not (state == "success" or (state == "skipped" and xcom.get("passed_on"))):
                    which = f"partition {index} of {name}" if stage.partitioning else name
                    raise DataflowError(
                        f"The hand-off of {which} is missing from staging ({self._staging}): its task has not run to "
                        f"the end (its state is {state or 'none'}). Clear {name} to write it."
                    )
                xcoms.append(xcom)
            if any(xcom.get("partitions", count) != count or xcom.keys() != xcoms[0].keys() for xcom in xcoms):
                raise DataflowError(
                    f"The partitions of {name} did not all run alike: its when= gave different answers, or its "
                    f"partitions= has changed since. Clear {name} to run them all again."
                )
            self._xcoms[name] = xcoms
        return self._xcoms[name]


def task_states(ti: Any, task_id: str) -> dict[int, str | None]:
    """By map index, in this run."""
    states = ti.get_task_states(dag_id=ti.dag_id, task_ids=[task_id], run_ids=[ti.run_id])
    return {map_index_in(name, task_id): state for name, state in states.get(ti.run_id, {}).items()}
