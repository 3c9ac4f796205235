from __future__ import annotations

import polars as pl

from airflow_dataflow_provider.engine import ColumnUse, Map


class Multicast(Map):
    """Gives every row to each of its targets. The rows are shared, not copied.

    Any output does that when it is linked to several targets: this component gives the fork a name and counts.

    Example:
        >>> orders, first, second = MemorySource({"id": [1, 2]}), MemoryDestination(), MemoryDestination()
        >>> _ = orders >> Multicast() >> [first, second]
        >>> _ = Dataflow(orders).run()
        >>> first.rows == second.rows == [{"id": 1}, {"id": 2}]
        True
    """

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(passes_rest=True)

    def transform(self, batch: pl.DataFrame) -> pl.DataFrame:
        return batch
