from __future__ import annotations

import polars as pl

from airflow_dataflow_provider.engine import Blocking, ColumnUse, Map


class UnionAll(Map):
    """Passes on every row of all that is linked to it, in order of arrival. Columns must agree, in any order.

    So must their types, but that numbers of one kind widen where nothing is lost, as `Int32` does with `Int64`.

    Any input does that when several links feed it: this component gives the junction a name and counts.

    Example:
        >>> north, south = MemorySource([{"id": 1, "total": 5}]), MemorySource([{"total": 7, "id": 2}])
        >>> kept = [north, south] >> UnionAll() >> MemoryDestination()
        >>> _ = Dataflow(kept).run()
        >>> show(kept.frame.select("id", "total").sort("id"))
        | id | total |
        |----|-------|
        | 1  | 5     |
        | 2  | 7     |
    """

    blocking = Blocking.SEMI

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(passes_rest=True)

    def transform(self, batch: pl.DataFrame) -> pl.DataFrame:
        return batch
