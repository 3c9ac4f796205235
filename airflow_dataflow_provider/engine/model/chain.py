"""Several components that are linked as one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from airflow_dataflow_provider.engine.model.component import Component, Linkable, Port, flatten
from airflow_dataflow_provider.engine.model.errors import InvalidFlow


class Chain(Linkable):
    """Links its parts in order, and is linked as one: rows enter the first and leave the last.

    A part is a component, a port or another chain. Between the ends it may be a list, as with `>>`.
    """

    def __init__(self, *parts: Linkable | Sequence[Linkable]) -> None:
        stages = [list(flatten(part)) for part in parts]
        if not stages or not all(stages) or len(stages[0]) > 1 or len(stages[-1]) > 1:
            raise InvalidFlow(
                "A Chain starts and ends with one component, as in Chain(a, b, c), and has no empty list. "
                "For a list of steps, write Chain(*steps)."
            )
        for sources, targets in itertools.pairwise(stages):
            for source in sources:
                source >> targets
        self.parts = parts
        self._first, self._last = stages[0][0], stages[-1][0]

    @property
    def component(self) -> Component:
        return self._first.component

    def as_input(self) -> Port:
        return self._first.as_input()

    def as_output(self) -> Port:
        return self._last.as_output()

    def __repr__(self) -> str:
        return f"Chain({', '.join(map(repr, self.parts))})"
