from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Unpack

import polars as pl

from airflow_dataflow_provider.compute.relational import name_pairs
from airflow_dataflow_provider.engine import (
    ColumnError,
    ColumnUse,
    InvalidFlow,
    Map,
    Options,
    RunContext,
    Transform,
    require_columns,
)


class Rename(Map):
    """Renames columns, all at once, so two can swap names. It never overwrites a column.

    Args:
        names: Each old name and its new one.

    Example:
        >>> people = MemorySource([{"ID": 1, "name": "Ada"}])
        >>> renamed = people >> Rename({"ID": "person_id"}) >> MemoryDestination()
        >>> _ = Dataflow(people).run()
        >>> show(renamed)
        | person_id | name |
        |-----------|------|
        | 1         | Ada  |
    """

    def __init__(self, names: Mapping[str, str], **options: Unpack[Options]) -> None:
        super().__init__(**options)
        if not isinstance(names, Mapping):
            raise InvalidFlow(f'{self} takes a dict of names, such as {{"old": "new"}}.')
        self.names = name_pairs(names, f"{self}: names")

    def column_use(self, input: str, output: str) -> ColumnUse:
        return ColumnUse(passes=self.names, passes_rest=True)

    def bind(self, schema: pl.Schema, context: RunContext) -> Transform:
        require_columns(schema, self.names)
        columns = [self.names.get(name, name) for name in schema]
        if len(set(columns)) < len(columns):
            [(clash, _)] = Counter(columns).most_common(1)
            raise ColumnError(f"its input already has a column {clash!r}. Rename that too, or drop it with Select.")

        def rename(batch: pl.DataFrame) -> pl.DataFrame:
            renamed = batch.clone()
            renamed.columns = columns
            return renamed

        return rename
