"""Picking columns and stacking batches, without a query."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from airflow_dataflow_provider.engine import require_columns

Batches = Iterable[pl.DataFrame]


def columns_of(batch: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """These columns, without reading any name as a pattern."""
    return batch[:, list(dict.fromkeys(names))] if names else pl.DataFrame()


def schema_of(batch: pl.DataFrame, names: Sequence[str], where: str) -> pl.Schema:
    """The types of these columns, which it must have. The whole schema of a wide batch is slow to make."""
    require_columns(batch.columns, names, where)
    return columns_of(batch, names).schema


def stacked(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One or more batches as one frame, without a copy. `pl.concat` would wake Polars' threads for it."""
    first, *others = batches
    first = first.clone()
    for batch in others:
        first.vstack(batch, in_place=True)
    return first


def numbered(batch: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """These columns, named "0", "1" and so on, so that a query takes no name for a pattern."""
    return renamed(batch, {name: str(position) for position, name in enumerate(names)})


def renamed(batch: pl.DataFrame, names: Mapping[str, str]) -> pl.DataFrame:
    """Only these columns, under their new names."""
    if batch.columns == list(names) == list(names.values()):
        return batch
    chosen = columns_of(batch, list(names))
    chosen.columns = list(names.values())
    return chosen
