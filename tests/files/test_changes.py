"""A file that changes while it is read, and a glob that matches its own flow's output."""

import os
import time
from pathlib import Path

import polars as pl
import pytest

from airflow_dataflow_provider import (
    ComponentFailed,
    CsvDestination,
    CsvSource,
    Dataflow,
    ExcelDestination,
    ExcelSource,
    JsonDestination,
    JsonSource,
    ParquetDestination,
    ParquetSource,
)
from tests.files.helpers import read, write

ROWS = pl.DataFrame({"id": [1, 2, 3]})


def meddled(kind, meddle):
    """A source of this kind, which calls `meddle` once it has given its first rows."""

    class Meddled(kind):
        def read_files(self, *arguments):
            to_do = [meddle]
            for output in super().read_files(*arguments):
                yield output
                if len(output) and to_do:
                    to_do.pop()()

    return Meddled


def append():
    with open("t", "ab") as file:
        file.write(b"\n")


def rewrite():
    content = Path("t").read_bytes()
    with open("t", "r+b") as file:
        file.write(content)


def rewrite_and_keep_the_time():
    time.sleep(0.02)  # A tick of the file system's clock.
    rewrite()
    os.utime("t", (1, 1))


def replace():
    Path("new").write_bytes(Path("t").read_bytes())
    os.replace("new", "t")


@pytest.mark.parametrize("change", [append, rewrite, rewrite_and_keep_the_time, replace, lambda: os.unlink("t")])
@pytest.mark.parametrize(
    ("source", "destination"),
    [
        (CsvSource, CsvDestination),
        (JsonSource, JsonDestination),
        (ParquetSource, ParquetDestination),
        (ExcelSource, ExcelDestination),
    ],
)
def test_a_file_that_changes_while_it_is_read_publishes_nothing(source, destination, change):
    write(ROWS, destination("t"))
    os.utime("t", (1, 1))
    with pytest.raises(ComponentFailed, match="t was changed or removed while it was read"):
        Dataflow(meddled(source, change)("t") >> CsvDestination("out")).run()
    assert not os.path.exists("out")


def test_the_change_is_named_in_place_of_the_error_that_it_causes():
    many = pl.DataFrame({"id": range(2_000_000)})
    many.write_parquet("t", row_group_size=20_000, compression="uncompressed")
    with pytest.raises(ComponentFailed, match="t was changed"):
        read(meddled(ParquetSource, lambda: os.truncate("t", 100))("t"))


def test_a_file_that_arrives_meanwhile_is_left_for_the_next_run():
    ROWS.write_csv("a.csv")
    assert read(meddled(CsvSource, lambda: ROWS.write_csv("b.csv"))("*.csv")).equals(ROWS)


def test_a_glob_never_takes_in_its_own_flows_outputs():
    ROWS.write_csv("a.csv")
    os.symlink("all.csv", "latest.csv")
    for _ in range(3):
        source = CsvSource("*.csv")
        source >> CsvDestination(Path.cwd() / "all.csv")
        source.errors >> CsvDestination("./bad.csv")
        Dataflow(source).run()
        assert pl.read_csv("all.csv").equals(ROWS)


def test_an_output_that_is_named_in_full_is_read():
    ROWS.write_csv("a.csv")
    ROWS.write_csv("all.csv")
    Dataflow(CsvSource(["all.csv", "*.csv"]) >> CsvDestination("all.csv")).run()
    assert pl.read_csv("all.csv").height == 6
    with pytest.raises(ComponentFailed, match="matches only what this flow writes"):
        Dataflow(CsvSource("all*") >> CsvDestination("all.csv")).run()
