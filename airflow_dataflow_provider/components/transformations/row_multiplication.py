from __future__ import annotations

from airflow_dataflow_provider.compute.python import RowFunction
from airflow_dataflow_provider.engine import Blocking


class RowMultiplication(RowFunction):
    """Calls a Python function with each row as a dict. It yields, or returns a list of, any number of dicts.

    The first rows settle the columns and their types.

    Args:
        fn: The function.
        columns: Show it only these, which is faster. The other columns pass through, and each dict that it gives
            is laid over a copy of the row.
        schema: The types of some of the columns that it gives. Declare those that the first rows may not show.

    Ports:
        errors: The rows on which it raised, or for which it gave a value that its column cannot hold as it is.
            None of the rows made from such a row go on.

    Example:
        >>> def each_tag(row):
        ...     for tag in row["tags"].split(","):
        ...         yield {"id": row["id"], "tag": tag}
        >>> posts = MemorySource([{"id": 1, "tags": "red,round"}])
        >>> kept = posts >> RowMultiplication(each_tag) >> MemoryDestination()
        >>> _ = Dataflow(posts).run()
        >>> show(kept)
        | id | tag   |
        |----|-------|
        | 1  | red   |
        | 1  | round |
    """

    blocking = Blocking.SEMI
    multiplies = True
