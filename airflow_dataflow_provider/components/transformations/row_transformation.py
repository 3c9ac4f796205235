from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal, Unpack

import polars as pl

from airflow_dataflow_provider.compute.python import RowFunction, Schema
from airflow_dataflow_provider.compute.relational import Names
from airflow_dataflow_provider.engine import Blocking, InvalidFlow, Options, Output, RunContext


class RowTransformation(RowFunction):
    """Calls a Python function with each row as a dict. It returns a dict, or None to drop the row.

    The first rows settle the columns and their types. Where an expression can do the job, `DerivedColumn` and
    `Filter` are much faster.

    Args:
        fn: The function. It may change the dict that it gets, and return that.
        columns: Show it only these, which is faster. The other columns pass through, and what it returns is laid
            over the row.
        schema: The types of some of the columns that it returns. Declare those that the first rows may not show.
        workers: Run it in this many processes, or in one for each core with "all". The rows keep their order. Each
            process gets a copy of the function and of all that it refers to, so it must not keep state between rows.

    Ports:
        errors: The rows on which it raised, or for which it returned a value that its column cannot hold as it is.

    Example:
        >>> def initials(row):
        ...     return {"initials": "".join(word[0] for word in row["name"].split())}
        >>> people = MemorySource([{"id": 1, "name": "Ada Lovelace"}])
        >>> kept = people >> RowTransformation(initials, columns=["name"]) >> MemoryDestination()
        >>> _ = Dataflow(people).run()
        >>> show(kept)
        | id | name         | initials |
        |----|--------------|----------|
        | 1  | Ada Lovelace | AL       |
    """

    blocking = Blocking.NON

    def __init__(
        self,
        fn: Callable[[dict[str, Any]], Any],
        *,
        columns: Names | None = None,
        schema: Schema | None = None,
        workers: int | Literal["all"] = 1,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(fn, columns=columns, schema=schema, **options)
        if workers != "all" and (type(workers) is not int or workers < 1):
            raise InvalidFlow(f'{self}: workers is a whole number from 1, or "all", not {workers!r}.')
        self.workers = workers

    def call_on(self, batches: Iterator[pl.DataFrame], schema: pl.Schema, context: RunContext) -> Iterator[Output]:
        if self.workers == 1:
            return super().call_on(batches, schema, context)
        from airflow_dataflow_provider.compute.python.parallel import ParallelLoop  # A DAG parse need not import it.

        # Polars' count heeds a container's CPU limit.
        workers = pl.thread_pool_size() if self.workers == "all" else self.workers
        return ParallelLoop(self, schema, context, workers).run(batches)
