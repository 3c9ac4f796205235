from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.engine import Map, Options, Output, Rejected, RunContext, Transform
from airflow_dataflow_provider.expressions import bind_condition, evaluate, named_expressions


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

    def bind(self, schema: pl.Schema, context: RunContext) -> Transform:
        rules = [bind_condition(expr, schema).fill_null(False) for expr in self.rules.values()]
        broken = [pl.when(~pl.nth(place)) for place in range(len(rules))]
        names = [when.then(pl.lit(name)) for when, name in zip(broken, self.rules, strict=True)]
        columns = [when.then(pl.lit(_column_of(rule))) for when, rule in zip(broken, rules, strict=True)]
        reasons = {
            "message": pl.concat_str(names, separator=", ", ignore_nulls=True),
            "column": pl.coalesce(columns).replace("", None),
        }

        def validate(batch: pl.DataFrame) -> pl.DataFrame | list[Output]:
            kept = evaluate(batch, rules)
            valid = functools.reduce(operator.and_, kept)
            if valid.all():
                return batch
            message, column = pl.DataFrame(kept).filter(~valid).select(**reasons).get_columns()
            return [Rejected.where(batch, ~valid, message, column), batch.filter(valid)]

        return validate


def _column_of(rule: pl.Expr) -> str:
    names = set(rule.meta.root_names())
    return names.pop() if len(names) == 1 else ""
