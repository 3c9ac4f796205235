"""Reads one file past a limit, under caps on memory and CPU time, and prints why it was refused."""

import gzip
import resource
import sys
from pathlib import Path

import polars as pl

from airflow_dataflow_provider import CsvSource, Dataflow, DataflowError, JsonSource, VoidDestination

MEMORY_BYTES = 2500 * 2**20
CPU_SECONDS = 10

MB = 10**6
ENDLESS = 4000 * MB
"""More than the memory allowed, so a reader that takes it all in fails."""
PAST_THE_SAMPLE = 8 * MB


def keys(count, form, joint=b","):
    return joint.join(form % n for n in range(count))


# A file is a list of parts, of which (bytes, size) repeats them to that size. Then comes what the refusal must say.
CASES = {
    "unclosed-quote.csv": (lambda: [b'a,b\n1,"', (b"x,y\n", ENDLESS)], "longer than the limit of 64 MiB"),
    "long-record.csv": (lambda: [b"a,b\n1,2\n3,", (b"x", 68 * MB), b"\n4,5\n"], "longer than the limit of 64 MiB"),
    "endless-header.csv": (lambda: [(b"x", ENDLESS)], "1 MiB"),
    "wide-header.csv": (lambda: [keys(20_001, b"c%d"), b"\n"], "more columns than the limit of 20,000"),
    "endless-columns.csv": (lambda: [(b"a,", ENDLESS)], "more columns than the limit of 20,000"),
    "wide-record.csv": (lambda: [b"a,b\n", (b"1,2\n", PAST_THE_SAMPLE), (b"1,", 20 * MB), b"\n"], "fields"),
    "wide-quoted-record.csv": (lambda: [b"a,b\n1,2\n", (b'"\n",', 24 * MB), b"\n"], "fields"),
    "unclosed-quote.jsonl": (lambda: [b'{"a": 1}\n{"a": "', (b"x", ENDLESS)], "a record of more than 64"),
    "long-record.jsonl": (lambda: [b'{"a": "x"}\n{"a": "', (b"x", 65 * MB), b'"}\n'], "a record of more than 64"),
    "long-record.json": (lambda: [b'[{"a": [', (b"1,\n", ENDLESS)], "a record of more than 64"),
    "wide-record.jsonl": (lambda: [b"{", keys(10_001, b'"k%d": 1'), b"}\n"], "more than 10,000 different keys"),
    "very-wide-record.jsonl": (lambda: [b"{", keys(3 * MB, b'"k%d":1'), b"}\n"], "more than 10,000 different keys"),
    "key-a-record.jsonl": (lambda: [keys(MB, b'{"k%d": 1}', b"\n")], "more than 10,000 different keys"),
    "deep.jsonl": (lambda: [b'{"a":' * 65, b"1", b"}" * 65], "nested more than 64 levels"),
    "very-deep.jsonl": (lambda: [b'{"a":', (b"[", MB), (b"]", MB), b"}\n"], "nested more than 64 levels"),
    "very-deep-late.jsonl": (
        lambda: [(b'{"a": [1]}\n', PAST_THE_SAMPLE), b'{"a":', (b"[", MB), (b"]", MB), b"}\n"],
        "nested more than 64 levels",
    ),
    "very-deep-declared.jsonl": (lambda: [b'{"a":1}\n{"a":', (b"[", MB), (b"]", MB), b"}\n"], "nested more than 64"),
    "endless-depth.json": (lambda: [(b"[", ENDLESS)], "a record of more than 64"),
}


def write(path, parts):
    """As gzip, whose members can be repeated without packing them again."""
    with path.open("wb") as file:
        for part in parts:
            unit, size = part if isinstance(part, tuple) else (part, 0)
            member = gzip.compress(unit * (MB // len(unit)), 6) if size else gzip.compress(unit, 1)
            file.writelines([member] * max(size // MB, 1))


def read(path):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    kind = CsvSource if ".csv" in path.suffixes else JsonSource
    try:
        Dataflow(kind(path, schema={"a": pl.String} if "declared" in path.name else None) >> VoidDestination()).run()
    except DataflowError as error:
        print(error)


if __name__ == "__main__":
    read(Path(sys.argv[1]))
