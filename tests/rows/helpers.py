from typing import NamedTuple

import polars as pl
import psutil

from airflow_dataflow_provider import Dataflow, MemoryDestination, MemorySource


class Outcome(NamedTuple):
    frame: pl.DataFrame
    errors: pl.DataFrame

    @property
    def rows(self):
        return self.frame.to_dicts()

    @property
    def rejected_records(self):
        return self.errors["_error_record"].to_list()


def through(data, *components, **options):
    """The frame that comes out of a chain, with no error port linked."""
    last = source = MemorySource(data)
    for component in components:
        last = last >> component
    kept = last >> MemoryDestination()
    Dataflow(source, **options).run()
    return kept.frame


def with_errors(*chain, **options):
    """Both outputs of a chain's last component."""
    last = chain[0]
    for component in chain[1:]:
        last = last >> component
    kept, errors = last >> MemoryDestination(), last.errors >> MemoryDestination()
    Dataflow(last, **options).run()
    return Outcome(kept.frame, errors.frame)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
