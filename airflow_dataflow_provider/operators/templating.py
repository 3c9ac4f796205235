"""Renders Jinja and XComArgs in a flow. It always works on copies, since tasks may share components."""

from __future__ import annotations

import copy
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.sdk import ObjectStoragePath
from airflow.sdk.definitions._internal.mixins import ResolveMixin
from airflow.sdk.definitions.context import render_template_to_string

from airflow_dataflow_provider.engine import Component, Dataflow, InvalidFlow, Signal, Step, awaited_list

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator, Context

Owner = TypeVar("Owner", Component, Signal)
Change = Callable[[Any, Component | Signal], Any]
"""Gives what replaces one value in a template field of a component or signal."""

LONG_LIST = 1000
_SHOWN_ITEMS = 20
_JINJA = re.compile(r"\{[{%]")
_JINJA_NAME = re.compile(r"\{\{-?\s*(\w+)")
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*(?=@)|(?<=[?&])[\w.-]+=[^&\s]+")


class TemplatedFlow(Dataflow, ResolveMixin):
    """A flow as an operator's template field: Airflow finds its XComArgs, renders it and stores a short form of it."""

    def __init__(self, flow: Dataflow) -> None:
        vars(self).update(vars(flow))

    def iter_references(self) -> Iterator[Any]:
        for step in self.graph():
            yield from references(step.component)

    def resolve(self, context: Context) -> Dataflow:
        return render_flow(self, context["task"], context)  # type: ignore[arg-type]

    def serialize(self) -> dict[str, Any]:
        """The same on every parse, and without rows or the credentials in URLs."""
        return {step.name: _describe(step) for step in self.graph()}


class TemplatedSignals(list[Any], ResolveMixin):
    """Likewise, the signals of a sensor."""

    def __init__(self, signals: Any) -> None:
        super().__init__(awaited_list(signals))

    def iter_references(self) -> Iterator[Any]:
        for signal in self:
            if isinstance(signal, Signal):
                yield from references(signal)

    def resolve(self, context: Context) -> list[Signal]:
        render = renderer(context["task"], context)  # type: ignore[arg-type]
        return [changed(signal, render) for signal in self]


def render_flow(flow: Dataflow, task: BaseOperator, context: Context) -> Dataflow:
    """A copy of the flow, rendered with the task's macros, filters and search path."""
    return _change_flow(flow, renderer(task, context))


def render_built_flow(flow: Dataflow, task: BaseOperator, context: Context, arguments: object) -> Dataflow:
    """Render only XComArgs and template files: the text in a flow that a function built may come from anywhere."""
    render = renderer(task, context)

    def change(value: Any, owner: Component | Signal) -> Any:
        if not isinstance(value, str | os.PathLike | ObjectStoragePath) or _is_template_file(value, owner):
            return render(value, owner)
        for use in _JINJA_NAME.finditer(str(value)):
            if use[1] in context and use[0] not in repr(arguments):
                raise InvalidFlow(
                    f"{owner} holds {{{{ {use[1]} }}}}, but a flow that a function builds is not templated. "
                    f"Give the function an argument named {use[1]}, or keep the text with airflow.sdk.literal()."
                )
        return value

    return _change_flow(flow, change)


def renderer(task: BaseOperator, context: Context) -> Change:
    jinja = task.get_template_env()

    @functools.cache
    def render_text(text: str) -> Any:
        return task.render_template(text, context, jinja)

    def render(value: Any, owner: Component | Signal) -> Any:
        if isinstance(value, ResolveMixin):
            return _plain(value.resolve(context))
        if _is_template_file(value, owner):
            return render_template_to_string(jinja.get_template(value), context)
        if not _JINJA.search(str(value)):
            return value
        if isinstance(value, ObjectStoragePath):
            return task.render_template(value, context, jinja)
        return render_text(os.fspath(value))

    return render


def changed(owner: Owner, change: Change) -> Owner:
    """A copy with its template fields, and those of the signals that it waits for, changed; itself if none is."""
    fields = {name: _walk(getattr(owner, name), owner, change) for name in owner.template_fields}
    if isinstance(owner, Component):
        fields["wait_for"] = _walk(owner.wait_for, owner, change)
    if all(value is getattr(owner, name) for name, value in fields.items()):
        return owner
    duplicate = copy.copy(owner)
    for name, value in fields.items():
        setattr(duplicate, name, value)
    return duplicate


def references(owner: Component | Signal) -> list[Any]:
    """The (operator, key) of each XComArg in its template fields."""
    found: list[Any] = []

    def note(value: Any, _: object) -> Any:
        if isinstance(value, ResolveMixin):
            found.extend(value.iter_references())
        return value

    changed(owner, note)  # type: ignore[type-var]
    return found


def _change_flow(flow: Dataflow, change: Change) -> Dataflow:
    rendered = flow.substitute(lambda step: changed(step.component, change))
    if rendered.spill_dir:
        rendered.spill_dir = change(rendered.spill_dir, next(iter(flow.graph())).component)
    return rendered


def _walk(value: Any, owner: Component | Signal, change: Change) -> Any:
    """Change each text, path and XComArg within `value`. What holds none that changes is kept, not rebuilt."""
    if isinstance(value, str | os.PathLike | ObjectStoragePath | ResolveMixin):
        return change(value, owner)
    if isinstance(value, Signal):
        return changed(value, change)
    if type(value) not in (dict, list, tuple):
        return value
    old = list(value.values()) if isinstance(value, dict) else value
    if len(old) > LONG_LIST and not _holds_template(old[0], owner):
        return value
    new = [_walk(item, owner, change) for item in old]
    if all(after is before for before, after in zip(old, new, strict=True)):
        return value
    return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)


def _holds_template(item: Any, owner: Component | Signal) -> bool:
    def blank(value: Any, _: object) -> Any:
        return None if isinstance(value, ResolveMixin) or _JINJA.search(str(value)) else value

    return _walk(item, owner, blank) is not item


def _is_template_file(value: object, owner: Component | Signal) -> bool:
    """Only a whole field, or a sensor's argument, names one: a query's parameter may well be "backup.sql"."""
    if not isinstance(value, str) or not value.endswith(tuple(getattr(owner, "template_ext", ()))):
        return False
    fields = [*(getattr(owner, name) for name in owner.template_fields), *getattr(owner, "arguments", {}).values()]
    return any(value is field for field in fields)


def _plain(value: Any) -> Any:
    """A mapped task's XComs come as a lazy sequence, which would call Airflow from whichever thread reads it."""
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str | bytes | list | tuple) else value


def _describe(step: Step) -> dict[str, Any]:
    fields = {name: getattr(step.component, name) for name in step.component.template_fields}
    return {name: _shown(value) for name, value in fields.items() if value is not None}


def _shown(value: Any, *, nested: bool = False) -> Any:
    if isinstance(value, str | os.PathLike | ObjectStoragePath):
        return _URL_SECRETS.sub("***", str(value)) if "://" in str(value) else str(value)
    if value is None or isinstance(value, int | float):
        return value
    if not nested and isinstance(value, Mapping | list | tuple) and len(value) <= _SHOWN_ITEMS:
        if isinstance(value, Mapping):
            return {str(key): _shown(item, nested=True) for key, item in value.items()}
        return [_shown(item, nested=True) for item in value]
    return f"<{type(value).__name__}>"
