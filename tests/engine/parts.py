"""Small components for testing the engine, written on its public contracts."""

import os
import threading
import time

import polars as pl

from airflow_dataflow_provider import Destination, Map, MemorySource, Rejected, Source, Writer


def numbers(count, start=0, **options):
    return MemorySource(pl.DataFrame({"n": pl.int_range(start, start + count, eager=True)}), **options)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.002)


def engine_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("dataflow ")}


def open_files():
    return len(os.listdir("/dev/fd"))


class Endless(Source):
    """Yields batches of 1,000 rows for as long as it is asked."""

    batches = 0
    closed = False

    def read(self, context):
        try:
            while True:
                self.batches += 1
                yield pl.DataFrame({"n": range(1000)})
        finally:
            self.closed = True


class Call(Map):
    def __init__(self, function, **options):
        super().__init__(**options)
        self.function = function

    def transform(self, batch):
        self.function(batch)
        return batch


class RejectOdd(Map):
    rejects = True

    def transform(self, batch):
        odd = batch["n"] % 2 == 1
        return [batch.filter(~odd), Rejected.where(batch, odd, "it is odd", "n")]


def explode(*_):
    raise ValueError("boom")


class Recorded(Destination):
    """Notes each step of the publishing protocol, and fails at one if told to."""

    def __init__(self, *, fail_at=None, database=None, **options):
        super().__init__(**options)
        self.fail_at = fail_at
        self.connection = database
        self.steps = []
        self.published = None

    @property
    def database(self):
        return self.connection

    def note(self, step):
        self.steps.append(step)
        if step == self.fail_at:
            raise OSError(f"cannot {step}")

    def open(self, schema, context):
        self.note("open")
        return RecordedWriter(self)


class RecordedWriter(Writer):
    def __init__(self, destination):
        self.destination = destination
        self.batches = []

    def write(self, batch):
        self.destination.note("write")
        self.batches.append(batch)

    def prepare(self):
        self.destination.note("prepare")

    def publish(self):
        self.destination.note("publish")
        self.destination.published = pl.concat(self.batches)

    def abort(self):
        self.destination.note("abort")
