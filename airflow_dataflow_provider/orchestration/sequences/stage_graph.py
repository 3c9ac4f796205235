"""A sequence's stages and transitions, and the rules that they keep."""

from __future__ import annotations

import copy
import graphlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from airflow_dataflow_provider.engine import InvalidFlow, reachable
from airflow_dataflow_provider.orchestration.sequences.shares import Partitioning
from airflow_dataflow_provider.orchestration.sequences.stage import Role, Stage


class StageGraph:
    """The stages and transitions of a sequence. Edits are not checked until `check` is called."""

    def __init__(self, name: str, key: Sequence[str]) -> None:
        self.name = name
        self.key = tuple(key)
        self.stages: dict[str, Stage] = {}
        self.transitions: set[tuple[str, str]] = set()
        self.spreading_skips: set[str] = set()
        """The stages that have the trigger rule none_failed, because they follow one with `when=`."""

    def __getitem__(self, name: str) -> Stage:
        if not isinstance(name, str) or name not in self.stages:
            known = ", ".join(self.stages) or "none so far"
            raise InvalidFlow(f"{self.name} has no stage {name!r}. Add it first, or name one of its stages: {known}.")
        return self.stages[name]

    @property
    def first(self) -> str:
        return next(iter(self.stages))

    def before(self, name: str) -> list[str]:
        return [stage for stage in self.stages if (stage, name) in self.transitions]

    def after(self, name: str) -> list[str]:
        return [stage for stage in self.stages if (name, stage) in self.transitions]

    def earlier(self, name: str) -> set[str]:
        return set(reachable(self.before(name), self.before))

    def knowing(self, name: str, role: Role) -> Self:
        """The graph once a stage's function has built its flow."""
        graph = copy.copy(self)
        graph.stages = self.stages | {name: replace(self.stages[name], role=role)}
        return graph

    def creates_items(self, name: str) -> bool:
        return not any(self[each].may_write for each in self.earlier(name))

    def asked_by(self, name: str, named: str | None) -> list[str]:
        """The stages that a `StageInput(named)` in this one turns to."""
        return self.before(name) if named is None else [named]

    def passed_on_by(self, name: str) -> list[str]:
        """The stages whose items are this one's input, for when it is skipped or is a pause."""
        reads = role.reads if (role := self[name].role) else ()
        return self.asked_by(name, reads[0] if reads and None not in reads else None)

    def partitioning_after(self, name: str) -> Partitioning | None:
        """How the next stages split this one's rows, if all do it alike."""
        reached = reachable(self.after(name), lambda each: self.after(each) if self[each].is_pause else [])
        ways = {self[each].partitioning for each in reached if not self[each].is_pause}
        return ways.pop() if len(ways) == 1 else None

    def fork_of(self, branches: Iterable[str]) -> str | None:
        """The one stage whose items all of these began from, if there is such a stage."""
        common = set.intersection(*(self.earlier(branch) | {branch} for branch in branches))
        writers = {name for name in common if self[name].may_write}
        return next((name for name in writers if writers <= self.earlier(name) | {name}), None)

    def check(self) -> None:
        if not self.stages:
            raise InvalidFlow(f"{self.name} has no stage. Add one with add_stage().")
        self._check_order()
        read: set[str] = set()
        for name, stage in self.stages.items():
            if stage.role is None:
                read |= self.earlier(name)
            else:
                for named in stage.role.reads:
                    read |= self._check_input(name, named)
        for name, stage in self.stages.items():
            if stage.role is not None and stage.role.writes and name not in read:
                raise InvalidFlow(
                    f"No stage of {self.name} reads the StageOutput of {name}, so its rows would be lost. "
                    f"Follow {name} with a stage that has a StageInput, or end it in a destination."
                )

    def _check_order(self) -> None:
        try:
            graphlib.TopologicalSorter({name: self.before(name) for name in self.stages}).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            raise InvalidFlow(
                f"The transitions of {self.name} form a cycle: {' => '.join(cycle)}. "
                f"Remove one, as with remove_transition({cycle[-2]!r}, {cycle[-1]!r})."
            ) from None
        for name in self.stages:
            if name != self.first and not self.before(name):
                raise InvalidFlow(
                    f"{name} is unreachable in {self.name}: no transition leads to it, so it would run in parallel "
                    f"with the first stage, {self.first}, which creates the items and runs alone. "
                    f"Give it one, as with add_transition({self.first!r}, {name!r})."
                )

    def _check_input(self, name: str, named: str | None) -> set[str]:
        """Returns every stage whose output it may read."""
        if name == self.first:
            raise InvalidFlow(
                f"{name} has a StageInput, but it is the first stage of {self.name}, which creates the items. "
                "Give it a source."
            )
        if named is not None and self[named].name not in self.earlier(name):
            raise InvalidFlow(
                f"{name} reads StageInput({named!r}), but {named} does not run before it in {self.name}. "
                "Name an earlier stage, or add a transition."
            )
        asked = self.asked_by(name, named)
        reached = reachable(asked, lambda each: self.passed_on_by(each) if self[each].may_pass_on else [])
        if not any(self[each].may_write for each in reached):
            raise InvalidFlow(
                f"{name} has a StageInput, but gets no items from {' or '.join(asked)} in {self.name}. "
                "End that stage in a StageOutput, or name an earlier stage that does: StageInput(stage)."
            )
        direct = reachable(asked, lambda each: self.before(each) if self[each].is_pause else [])
        self.check_key(name, [each.name for each in map(self.__getitem__, direct) if each.role and each.role.writes])
        return set(reached)

    def check_key(self, name: str, branches: Sequence[str]) -> None:
        if len(branches) > 1 and not self.key:
            raise InvalidFlow(
                f"{name} rejoins {' and '.join(sorted(branches))}, but {self.name} has no key to join their items on. "
                f"Give the sequence key=, or read one of them: StageInput({min(branches)!r})."
            )

    def __repr__(self) -> str:
        # Airflow stores this with a mapped task, so it must not vary between parses.
        return f"StageGraph({self.name})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
