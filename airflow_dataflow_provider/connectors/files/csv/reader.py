"""CSV files as typed batches and rejected records."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from airflow_dataflow_provider.compute.types import Conversion, ParseOptions, convert_columns, plan_conversions
from airflow_dataflow_provider.connectors.files.ahead import map_ahead
from airflow_dataflow_provider.connectors.files.csv.blocks import Block
from airflow_dataflow_provider.connectors.files.csv.fields import Fields, split_fields, split_with_integers
from airflow_dataflow_provider.connectors.files.storage import Location
from airflow_dataflow_provider.engine import Output, Rejected, RunContext

SAMPLE_BYTES = 3 * 2**20
"""Types are inferred from the blocks that hold this much."""

Choose = Callable[[Block], Mapping[str, str]]
"""Gives, for each column of the output, its name in a block's files."""


class _Parsed(NamedTuple):
    files: list[Location]
    frame: pl.DataFrame
    rejected: Rejected | None
    records: int
    blanks: int


class CsvReader:
    """Settles the types from a sample, then holds every block to them."""

    def __init__(self, choose: Choose, *, keep_blanks: bool | None) -> None:
        self._choose = choose
        self._keep_blanks = keep_blanks
        self._conversions: dict[str, Conversion] = {}
        self._integers: list[str] = []
        self._void: list[str] = []
        self.blanks = 0

    def sample(self, blocks: Iterator[Block]) -> list[tuple[Block, Fields]]:
        """The first blocks, already split."""
        taken, size = [], 0
        for block in blocks:
            taken.append((block, self._split(block)))
            size += len(block.data)
            if size >= SAMPLE_BYTES:
                break
        return taken

    def settle(
        self, sample: pl.DataFrame, dtypes: Mapping[str, object], options: ParseOptions, unnamed: Iterable[str]
    ) -> pl.DataFrame:
        """Choose each column's conversion, and return an empty batch of the result.

        An `unnamed` column with no value in the sample is left out, and a later value in it is a misfit.
        """
        self._conversions = plan_conversions(sample, dtypes, options)
        self._void = [name for name in unnamed if sample[name].str.strip_chars().fill_null("").eq("").all()]
        self._conversions |= dict.fromkeys(self._void, Conversion(pl.Null(), inferred=True))
        if not options.null_values:
            self._integers = [name for name, each in self._conversions.items() if each.dtype == pl.Int64]
        return pl.Schema({name: each.dtype for name, each in self._conversions.items()}).to_frame().drop(self._void)

    def read(
        self, sample: Sequence[tuple[Block, Fields]], blocks: Iterable[Block], context: RunContext
    ) -> Iterator[Output]:
        file, before = None, 0
        work = itertools.chain(sample, ((block, None) for block in blocks))
        for files, frame, rejected, records, blanks in map_ahead(lambda each: self._parse(*each), work, context):
            before = before if files[0] is file else 0
            if rejected is not None and rejected.record is not None:
                yield dataclasses.replace(rejected, record=rejected.record + before)
            if frame.height:
                yield frame
            file, before = files[-1], before + records
            self.blanks += blanks

    def _split(self, block: Block) -> Fields:
        chosen, fields = self._choose(block), None
        if self._integers and len(chosen) == len(block.layout.names):
            fields = split_with_integers(block, {chosen[name] for name in self._integers})
        if fields is None:
            fields = split_fields(block, set(chosen.values()), keep_blanks=self._keep_blanks)
            if fields.indexes is None:
                self._integers = []  # They are what failed, and would again.
        if fields.frame.columns == list(chosen) == list(chosen.values()):
            return fields
        return fields._replace(frame=pl.DataFrame([fields.frame[found].alias(name) for name, found in chosen.items()]))

    def _parse(self, block: Block, fields: Fields | None) -> _Parsed:
        fields = fields or self._split(block)
        frame, bad = convert_columns(fields.frame, self._conversions)
        rejects = [] if fields.faults is None or fields.faults.is_empty() else [fields.faults]
        if bad is not None:
            indexes = bad.positions if fields.indexes is None else fields.indexes.gather(bad.positions)
            rejects.append(pl.DataFrame({"index": indexes, "message": bad.message, "column": bad.column}))
        rejected = _rejected(block, pl.concat(rejects, how="diagonal").sort("index")) if rejects else None
        frame = frame.drop(self._void) if self._void else frame
        return _Parsed(block.files, frame, rejected, fields.record_count, fields.blanks)


def _rejected(block: Block, rejects: pl.DataFrame) -> Rejected:
    """With records counted from the start of the block, or of a file within it."""
    indexes, bounds = rejects["index"].to_numpy().astype(np.int64), block.record_bounds
    starts, ends = bounds[indexes], bounds[indexes + 1]
    files = np.searchsorted(block.file_starts, starts, side="right") - 1
    first_indexes = np.searchsorted(bounds, block.file_starts)
    raw = [block.data[start:end].rstrip(b"\r\n").decode() for start, end in zip(starts, ends, strict=True)]
    return Rejected(
        rejects["message"],
        column=rejects.get_column("column", default=None),
        file=pl.Series([str(file) for file in block.files]).gather(files),
        record=pl.Series(indexes - first_indexes[files] + 1),
        raw=pl.Series(raw),
    )
