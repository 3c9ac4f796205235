"""The lazy Polars query that does what a flow does, step for step. Polars then optimizes it as it sees fit."""

import functools

import polars as pl

import airflow_dataflow_provider as flows
from airflow_dataflow_provider.compute.expressions import Exact


def lazy_query(last):
    @functools.cache
    def query_of(component):
        inputs = {link.target.name: query_of(link.source.component) for link in component.links_in}
        return _step(component, **inputs)

    return query_of(last)


def _step(step, input=None, left=None, right=None):
    def exact(expr):
        """Polars would round decimal products. This form does not, and has no checks for overflow."""
        schema = input.collect_schema()
        return Exact(expr, schema).on(schema.to_frame())

    match step:
        case flows.ParquetSource():
            return pl.scan_parquet(step.path)
        case flows.Filter():
            return input.filter(step.condition)
        case flows.DerivedColumn():
            return input.with_columns(**{name: exact(expr) for name, expr in step.columns.items()})
        case flows.Aggregate():
            named = {name: exact(expr) for name, expr in step.aggregations.items()}
            return input.group_by(step.by).agg(**named) if step.by else input.select(**named)
        case flows.Join(how="cross"):
            return left.join(right, how="cross")
        case flows.Join():
            return left.join(right, left_on=list(step.on), right_on=list(step.on.values()), how=step.how)
        case flows.Sort():
            return input.sort(step.order.by, descending=step.order.descending)
        case flows.Limit():
            return input.head(step.n)
        case flows.Distinct():
            return input.unique(step.on)
        case flows.Select():
            return input.select(step.columns)
        case flows.Rename():
            return input.rename(step.names)
    raise NotImplementedError(type(step).__name__)
