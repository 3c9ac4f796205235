"""A run's values in Polars expressions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from airflow_dataflow_provider.compute.types import Conversion, as_dtype
from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, RunValue
from airflow_dataflow_provider.orchestration.airflow_internals import ResolveMixin
from airflow_dataflow_provider.ui.masking import masked

if TYPE_CHECKING:
    from airflow.sdk import XComArg


def templated(template: str | XComArg, dtype: pl.DataType | type[pl.DataType] | None = None) -> pl.Expr:
    """A value of the run, as a Polars expression for any component that takes expressions.

    The task fills it in before it reads a row. The value is a constant, and is never read as a column's name, SQL or
    another template. One that is missing, or does not fit `dtype` exactly, fails the task.

    Args:
        template: Jinja text, or an XComArg, whose task becomes an upstream.
        dtype: The value's type. By default Jinja gives text, and an XCom keeps its own type.

    Example:
        >>> from airflow_dataflow_provider.testing import run_flow
        >>> audit = DerivedColumn({"loaded_on": templated("{{ ds }}", pl.Date)})
        >>> flow = Dataflow(MemorySource([{"id": 1}]) >> audit >> ParquetDestination("out.parquet", name="out"))
        >>> show(run_flow(flow, logical_date="2024-05-01").written["out"])
        | id | loaded_on  |
        |----|------------|
        | 1  | 2024-05-01 |
    """
    template = getattr(template, "output", template)  # An operator stands for its return value.
    if not isinstance(template, str | ResolveMixin):
        raise InvalidFlow(
            f'templated() takes Jinja text, such as "{{{{ ds }}}}", or an XComArg, not a {type(template).__name__}. '
            "Call a @task function to get its XComArg. For a constant, use pl.lit(...)."
        )
    return RunValue(template, None if dtype is None else as_dtype(dtype)).placeholder()


def constant(wanted: RunValue, value: Any, owner: object) -> pl.Expr:
    """The rendered `value` in the wanted type."""
    where = f"{owner}: templated({masked(str(wanted.template))!r:.200})"
    if value is None:
        raise InvalidFlow(f"{where} has no value. Have its task return one, or give the template a default.")
    try:
        values = pl.Series([value])
        values = values if wanted.dtype is None else Conversion(wanted.dtype).apply(values).values
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError, DataflowError):
        values = pl.Series([None])
    if values.has_nulls() or values.dtype == pl.Object:
        raise InvalidFlow(
            f"{where} gave {masked(repr(value)):.200}, which does not fit {wanted.dtype or 'one Polars type'}. "
            "Correct the value, or the type."
        )
    if getattr(values.dtype, "time_unit", None) == "ns":  # Python's times end at microseconds.
        return pl.lit(values.to_physical().item(), pl.Int64).cast(values.dtype)
    return pl.lit(values.to_list()[0], values.dtype)
