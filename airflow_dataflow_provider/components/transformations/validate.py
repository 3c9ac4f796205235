from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import polars as pl

from airflow_dataflow_provider.compute.expressions import columns_read, evaluate, exact_condition, named_expressions
from airflow_dataflow_provider.engine import ColumnUse, Map, Options, Output, Rejected, RunContext, Transform


class Validate(Map):
    """Lets through the rows that keep every rule. A rule whose value is null is broken.

    With `max_errors=` or `max_error_rate=`, too many broken rows fail the run before anything is published.

    Args:
        rules: Each rule's name, and a Polars expression on one row.

    Ports:
        errors: Each row that breaks a rule, once. `_error_message` has the names of all that it breaks, and
            `_error_column` the column of the first, if that reads just one. If it is not linked, the run fails.

    Example:
        >>> orders = MemorySource({"id": [1, None], "quantity": [5, 0]})
        >>> check = orders >> Validate({"has id": pl.col("id").is_not_null(), "positive": pl.col("quantity") > 0})
        >>> good, bad = check >> MemoryDestination(), check.errors >> MemoryDestination()
        >>> _ = Dataflow(orders).run()
        >>> show(bad.frame.select("id", "quantity", "_error_message"))
        | id   | quantity | _error_message   |
        |------|----------|------------------|
        | null | 0        | has id, positive |
    """

    rejects = True

    def __init__(self, rules: Mapping[str, pl.Expr], **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self.rules = named_expressions(rules, str(self))

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(columns_read(self.rules.values()), passes_rest=True)

    def bind(self, schema: pl.Schema, context: RunContext) -> Transform:
        rules = [exact_condition(expr, schema).then(lambda met: met.fill_null(False)) for expr in self.rules.values()]
        columns = {name: _column_of(expr) for name, expr in self.rules.items()}

        def validate(batch: pl.DataFrame) -> pl.DataFrame | list[Output]:
            broken = {name: ~kept for name, kept in zip(columns, evaluate(batch, rules), strict=True) if not kept.all()}
            if not broken:
                return batch
            invalid = functools.reduce(operator.or_, broken.values())
            rejected = Rejected.where(batch, invalid, *_reasons(broken, invalid, columns))
            kinds = {name: int(mask.sum()) for name, mask in broken.items()}
            return [dataclasses.replace(rejected, kinds=kinds), batch.filter(~invalid)]

        return validate


def _reasons(broken: dict[str, pl.Series], invalid: pl.Series, columns: dict[str, str]) -> Sequence[Any]:
    """The message and the column of each invalid row, or of them all."""
    if len(broken) == 1:
        (name,) = broken
        return name, columns[name] or None
    breaks = {name: pl.when(mask.filter(invalid)) for name, mask in broken.items()}
    message = pl.concat_str(
        [when.then(pl.lit(name)) for name, when in breaks.items()], separator=", ", ignore_nulls=True
    )
    column = pl.coalesce(when.then(pl.lit(columns[name])) for name, when in breaks.items()).replace("", None)
    return pl.select(message=message, column=column).get_columns()


def _column_of(rule: pl.Expr) -> str:
    names = set(rule.meta.root_names())
    return names.pop() if len(names) == 1 else ""
