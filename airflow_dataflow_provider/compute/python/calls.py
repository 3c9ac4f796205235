"""Users' functions: what may be one, and what becomes of the errors that it raises."""

from __future__ import annotations

import dis
import inspect
import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import polars as pl

from airflow_dataflow_provider.compute.python.builder import Failure
from airflow_dataflow_provider.engine import ERRORS, Component, InvalidFlow, Rejected, RunContext

Function = TypeVar("Function", bound=Callable[..., Any])

_ABOUT_THE_RUN = {"MemoryError", "AirflowSkipException", "AirflowFailException", "AirflowRescheduleException"}
"""By name, since a flow may run without Airflow."""


def user_function(fn: Function, owner: object, *, may_yield: bool = True) -> Function:
    if isinstance(fn, pl.Expr):
        raise InvalidFlow(f"{owner} takes a Python function. For an expression, use DerivedColumn or Filter.")
    if not callable(fn):
        raise InvalidFlow(f"{owner} takes a function, not a {type(fn).__name__}. Pass it without calling it.")
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        raise InvalidFlow(f"{owner} takes a plain function, not an async one. Wrap it with asyncio.run().")
    if not may_yield and inspect.isgeneratorfunction(fn):
        raise InvalidFlow(f"{owner} takes a function that returns, not one that yields, as RowMultiplication's may.")
    return fn


def lacks_return(fn: Callable[..., Any]) -> bool:
    """Whether it is a `def` that can only end by returning None."""
    if not inspect.isfunction(fn) or fn.__name__ == "<lambda>" or inspect.isgeneratorfunction(fn):
        return False
    gives_none = [
        step.argval is None
        if step.opname == "RETURN_CONST"
        else (before.opname, before.argval, step.is_jump_target) == ("LOAD_CONST", None, False)
        for before, step in itertools.pairwise(dis.get_instructions(fn))
        if step.opname in ("RETURN_CONST", "RETURN_VALUE")
    ]
    return bool(gives_none) and all(gives_none)


def describe_failure(error: Exception) -> Failure:
    """Why a row is rejected. An error that is about the whole run is raised again."""
    if any(kind.__name__ in _ABOUT_THE_RUN for kind in type(error).__mro__):
        raise error
    return Failure(f"{type(error).__name__}: {error}".encode(errors="replace").decode(), cause=error)


def tolerated(component: Component, context: RunContext) -> float:
    """How many rejections leave the run alive. Past that, the function is not worth calling again."""
    if not context.is_linked(ERRORS):
        return 0
    return math.inf if component.max_errors is None else component.max_errors


def reasons(failures: Mapping[int, Failure]) -> tuple[pl.Series, pl.Series, pl.Series]:
    """The places, messages and columns, in the order of the rows."""
    places = sorted(failures)
    return (
        pl.Series(places, dtype=pl.Int64),
        pl.Series([failures[place].message for place in places], dtype=pl.String),
        pl.Series([failures[place].column for place in places], dtype=pl.String),
    )


def without(batch: pl.DataFrame, failures: Mapping[int, Failure]) -> pl.DataFrame:
    return batch.filter(pl.repeat(True, batch.height, eager=True).scatter(sorted(failures), False))


def reject(batch: pl.DataFrame, failures: Mapping[int, Failure]) -> Rejected:
    """The rows at these places in the batch just received."""
    places, messages, columns = reasons(failures)
    kinds = Counter(type(each.cause).__name__ for each in failures.values() if each.cause is not None)
    return Rejected(messages, batch[places], columns, positions=places, cause=failures[places[0]].cause, kinds=kinds)
