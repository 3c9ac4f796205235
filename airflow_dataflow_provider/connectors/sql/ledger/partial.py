"""The rows that a `publish="always"` append published before its run failed."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import polars as pl

from airflow_dataflow_provider.engine import Commit

_DIGESTS_IN_AN_ENTRY = 100_000


class PublishedRows:
    """A count of each published row, by its digest. With `commit`, this try's input must hold them all."""

    def __init__(self, digests: Iterable[bytes] = (), commit: Commit | None = None) -> None:
        self._left = Counter(digests)
        self._commit = commit

    def copy(self) -> PublishedRows:
        return PublishedRows(self._left.elements(), self._commit)

    def are_new(self, rows: pl.DataFrame) -> pl.Series:
        """A mask of the rows that are not published yet. Each of the others is taken off the count."""
        return pl.Series([not self._tick_off(digest) for digest in _digests(rows)], dtype=pl.Boolean)

    def check_all_came(self) -> None:
        if self._commit is not None and (count := self._left.total()):
            raise self._commit.refusal(f"{count:,} of those rows are not in this try's input")

    def with_rows(self, batches: Iterable[pl.DataFrame], rejected: Collection[int]) -> Iterator[pl.DataFrame]:
        """The digests of the rows published earlier and of these batches, without the `rejected` records."""
        earlier = self.copy()
        digests = (digest for batch in batches for digest in _digests(batch))
        new = [each for record, each in enumerate(digests, 1) if not earlier._tick_off(each) and record not in rejected]
        frame = pl.Series("digest", [*self._left.elements(), *new], dtype=pl.Binary).to_frame()
        return frame.iter_slices(_DIGESTS_IN_AN_ENTRY)

    def _tick_off(self, digest: bytes) -> bool:
        if is_left := self._left[digest] > 0:
            self._left[digest] -= 1
        return is_left


def _digests(rows: pl.DataFrame) -> list[bytes]:
    """Not Polars' own row hash, which changes between its versions."""
    return [hashlib.blake2b(repr(row).encode(), digest_size=16).digest() for row in rows.iter_rows()]
