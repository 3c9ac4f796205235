"""Drops the columns that the plan has no use for, and remembers their names for the checks that need them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import polars as pl

from airflow_dataflow_provider.engine.model.component import OUTPUT
from airflow_dataflow_provider.engine.model.errors import ColumnError
from airflow_dataflow_provider.engine.model.graph import Edge, Graph, Step
from airflow_dataflow_provider.engine.model.plan import Plan, Used
from airflow_dataflow_provider.engine.model.schemas import listed


class Pruning:
    """One run's."""

    def __init__(self, graph: Graph, plan: Plan) -> None:
        self._graph = graph
        self._plan = plan
        self._unread: dict[Step, list[str]] = {}
        self._dropped: dict[Edge, list[str]] = {}
        self._kept: dict[Edge, list[str]] = {}

    def to_read(self, source: Step, names: Sequence[str], declared: Collection[str]) -> list[str]:
        used = self._plan.used_of_output(source)
        kept, self._unread[source] = _split(names, None if used is None else used.union(declared))
        return kept

    def carried(self, edge: Edge, batch: pl.DataFrame) -> pl.DataFrame:
        """The batch as this link passes it on."""
        if (used := self._plan.columns.get(edge)) is None:
            return batch
        if edge not in self._kept:
            self._kept[edge], self._dropped[edge] = _split(batch.columns, used)
        return batch[:, self._kept[edge]] if self._dropped[edge] else batch

    def dropped_by_all(self, edges: Iterable[Edge]) -> set[str]:
        return set.intersection(*(set(self._dropped.get(edge, ())) for edge in edges))

    def refuse_clashes(self, step: Step, arrived: dict[str, pl.DataFrame]) -> None:
        """Fail as a step with several inputs would have, had it seen that two of them give it the same name."""
        missing = self._missing(step)
        for output in step.component.outputs if any(missing.values()) else ():
            names, unseen = Counter[str | None](), set[str | None]()
            for port, batch in arrived.items():
                use = step.column_use(port, output)
                unseen.update(map(use.passed_as, missing[port]))
                names.update({*map(use.passed_as, [*batch.columns, *missing[port]]), *use.writes})
            if clashes := sorted(name for name in unseen if name is not None and names[name] > 1):
                raise ColumnError(f"both inputs have a column {clashes[0]!r}. Rename one, or leave it out with Select.")

    def advice(self, step: Step, error: BaseException) -> str:
        """Completes an error's list of columns."""
        if not isinstance(error, ColumnError) or "Its columns are" not in error.summary:
            return ""
        names = [name for each in self._missing(step).values() for name in each]
        return f"Left out, as nothing uses them: {listed(names)}." if names else ""

    def _missing(self, step: Step) -> dict[str, list[str]]:
        """The columns that each of its inputs would also have without the plan."""
        missing: dict[Edge, list[str]] = {}
        for each in self._graph if self._dropped or self._unread else ():
            if each is step:
                break
            for out in each.edges_out:
                names = [*self._dropped.get(out, ()), *(self._unread.get(each, ()) if out.output == OUTPUT else ())]
                for edge in each.edges_in:
                    if missing[edge]:
                        names += filter(None, map(each.column_use(edge.input, out.output).passed_as, missing[edge]))
                missing[out] = names
        return {edge.input: missing.get(edge, []) for edge in step.edges_in}


def _split(names: Sequence[str], used: Used) -> tuple[list[str], list[str]]:
    """Those to keep, and the others. One is always kept, as rows without columns could not be counted."""
    kept = [name for name in names if used is None or name in used] or list(names[:1])
    chosen = set(kept)
    return kept, [name for name in names if name not in chosen]
