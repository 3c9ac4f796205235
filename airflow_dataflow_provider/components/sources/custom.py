from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Unpack

from airflow_dataflow_provider.compute.python import Schema, declared_types, read_stream, user_function
from airflow_dataflow_provider.engine import Output, RunContext, Source, SourceOptions


class CustomSource(Source):
    """Reads what a function yields. Rows move on as they come, however slow the function is.

    The first rows settle the columns and their types. If the function raises, the run fails.

    Args:
        fn: Called once a run, with no arguments. It yields dicts, lists of them, or Polars, pandas or Arrow tables;
            or it returns anything that `MemorySource` takes.
        schema: The types of some columns or all. Declare those that the first rows may not show.

    Ports:
        errors: The rows with a value that its column cannot hold as it is, or with a key that the first rows lacked.

    Example:
        >>> def squares():
        ...     for n in range(1, 3):
        ...         yield {"n": n, "square": n * n}
        >>> kept = CustomSource(squares) >> MemoryDestination()
        >>> _ = Dataflow(kept).run()
        >>> show(kept)
        | n | square |
        |---|--------|
        | 1 | 1      |
        | 2 | 4      |
    """

    rejects = True
    paced = True

    def __init__(
        self, fn: Callable[[], Any], *, schema: Schema | None = None, **options: Unpack[SourceOptions]
    ) -> None:
        super().__init__(**options)
        self.fn = user_function(fn, self)
        self.schema = declared_types(schema, self)

    def read(self, context: RunContext) -> Iterator[Output]:
        return read_stream(self.fn, self.schema, context)
