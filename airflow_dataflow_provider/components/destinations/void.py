from __future__ import annotations

import polars as pl

from airflow_dataflow_provider.engine import ColumnUse, Destination, RunContext, Writer


class VoidDestination(Destination):
    """Discards its rows, and counts them.

    Example:
        >>> result = Dataflow(MemorySource([{"id": 1}, {"id": 2}]) >> VoidDestination()).run()
        >>> result["void_destination"].rows_in
        2
    """

    transactional = False
    partitionable = True

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse()

    def open(self, schema: pl.Schema, context: RunContext) -> Writer:
        return _Discard()


class _Discard(Writer):
    def write(self, batch: pl.DataFrame) -> None:
        pass
