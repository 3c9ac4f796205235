"""A load's rejected rows. They are kept until it ends, since the ledger may record them."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence

import polars as pl

from airflow_dataflow_provider.engine import Page, Rejected, RunContext

_RECORD = "_error_record"


class RejectedRows:
    def __init__(self, context: RunContext) -> None:
        self._name = context.name
        self._spool = context.spool(context.batch_bytes // 8)
        self._pages: list[Page] = []
        self._sent = 0
        self.count = 0

    def add(
        self, batch: pl.DataFrame, rows_before: int, refused: Mapping[int, str], rejected: Sequence[Rejected] = ()
    ) -> None:
        """`refused` has the database's reason for some of this batch's records."""
        if refused:
            positions = pl.Series(list(refused)) - rows_before - 1
            rejected = [*rejected, Rejected(pl.Series(list(refused.values())), batch[positions], positions=positions)]
        if rejected:
            self._keep(pl.concat(each.to_frame(self._name, rows_before) for each in rejected).sort(_RECORD))

    def add_from(self, batches: Iterable[pl.DataFrame], refused: Mapping[int, str]) -> None:
        """For records of the whole input. Without its batches, they come with no values."""
        records, rows_before = sorted(refused), 0
        for batch in batches if records else ():
            here = bisect.bisect_right(records, rows_before + batch.height)
            self.add(batch, rows_before, {record: refused[record] for record in records[:here]})
            records, rows_before = records[here:], rows_before + batch.height
        if records:
            reasons = pl.Series([refused[record] for record in records])
            self._keep(Rejected(reasons, record=pl.Series(records)).to_frame(self._name, 0))

    def unsent(self) -> Iterator[Rejected]:
        pages, self._sent = self._pages[self._sent :], len(self._pages)
        return (Rejected.again(self._spool.read(page)) for page in pages)

    def frames(self) -> Iterator[pl.DataFrame]:
        return map(self._spool.read, self._pages)

    def records(self) -> set[int]:
        return {record for frame in self.frames() for record in frame[_RECORD]}

    def _keep(self, errors: pl.DataFrame) -> None:
        self._pages.append(self._spool.append(errors))
        self.count += errors.height
