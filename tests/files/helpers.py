from airflow_dataflow_provider import Dataflow, MemoryDestination, MemorySource
from airflow_dataflow_provider.engine import Environment

# Polars takes some of these for patterns.
AWKWARD_NAMES = ["*", "^a.*$", "ab", 'q"\\ <&>', "é.x"]


def read(source, **options):
    rows = MemoryDestination()
    Dataflow(source >> rows, **options).run()
    return rows.frame


def read_with_errors(source, **options):
    errors = source.errors >> MemoryDestination()
    return read(source, **options), errors.frame


def write(frame, destination, **options):
    return Dataflow(MemorySource(frame) >> destination, **options).run()


def write_with_errors(frame, destination):
    errors = destination.errors >> MemoryDestination()
    write(frame, destination)
    return errors.frame


class Lineage(Environment):
    def __init__(self):
        self.assets = []

    def asset_used(self, uri, *, written):
        self.assets.append((uri, written))
