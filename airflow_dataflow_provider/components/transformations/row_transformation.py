from __future__ import annotations

from airflow_dataflow_provider.compute.python import RowFunction
from airflow_dataflow_provider.engine import Blocking


class RowTransformation(RowFunction):
    """Calls a Python function with each row as a dict. It returns a dict, or None to drop the row.

    The first rows settle the columns and their types. Where an expression can do the job, `DerivedColumn` and
    `Filter` are much faster.

    Args:
        fn: The function. It may change the dict that it gets, and return that.
        columns: Show it only these, which is faster. The other columns pass through, and what it returns is laid
            over the row.
        schema: The types of some of the columns that it returns. Declare those that the first rows may not show.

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
