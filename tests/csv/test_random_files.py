"""Seeded random files, against answers that are known without the reader."""

import json
import random
from datetime import date, timedelta

import duckdb
import polars as pl
import pytest

from airflow_dataflow_provider.connectors.files.csv.reader import CsvFormat

SCHEMA = {"id": pl.Int64, "a": pl.String, "b": pl.String}


def random_field(rng, tidy):
    """A value, and one way to write it."""
    value = "".join(rng.choices(["x", "é", "😀", ",", '"', "\n", "\r\n", "\r", " ", "0"], k=rng.randrange(5)))
    if not set(value) & set(",\r\n") and not value.lstrip(" ").startswith('"') and not (tidy and '"' in value):
        return value or None, value
    pad = "" if tidy else rng.choice(["", "", " "])
    return value, pad + '"' + value.replace('"', '""') + '"' + pad


def random_file(rng):
    tidy = rng.random() < 0.5
    ends = rng.choice([["\n"], ["\r\n"], ["\n", "\r\n"], ["\r\n"] if tidy else ["\r"]])
    lines, rows, rejects = ["id,a,b"], [], []
    for record in range(1, 40):
        values, fields = zip(*(random_field(rng, tidy) for _ in range(3)), strict=True)
        kind = rng.choices(["good", "blank", "short", "long", "misfit"], [20, 1, 1, 1, 1])[0] if record > 9 else "good"
        line = {
            "good": [str(record), *fields[:2]],
            "blank": rng.choice([[""], ["", "", ""]]),
            "short": [str(record), fields[0]],
            "long": [str(record), *fields],
            "misfit": ["1.5", *fields[:2]],
        }[kind]
        lines.append(",".join(line))
        if kind == "good":
            rows.append((record, *values[:2]))
        elif kind == "misfit":
            rejects.append(
                (record, json.dumps(dict(zip(SCHEMA, ["1.5", *values[:2]], strict=True)), ensure_ascii=False))
            )
        elif kind != "blank":
            rejects.append((record, lines[-1]))
    return "".join(line + rng.choice(ends) for line in lines), rows, rejects


@pytest.mark.parametrize("seed", range(40))
def test_rows_and_rejects_do_not_depend_on_where_blocks_are_cut(read, block_bytes, monkeypatch, seed):
    rng = random.Random(seed)
    text, rows, rejects = random_file(rng)
    monkeypatch.setattr(CsvFormat, "sample_bytes", 1)
    for size in (rng.randrange(1, 40), rng.randrange(40, 200), 10_000):
        block_bytes(size, head=rng.randrange(8, 40) if size < 10_000 else size)
        columns = rng.choice([None, ["id", "a"]])
        result = read(text, schema=SCHEMA, columns=columns, delimiter=",", skip_rows=0)
        assert result.frame.rows() == [row[: len(columns or row)] for row in rows]
        assert result.rejects("record", "raw") == rejects


def test_a_large_table_reads_as_duckdb_reads_it(read):
    rng = random.Random(1)
    lines = ["n,price,ratio,day,at,flag,note"]
    for _ in range(5000):
        day = date(1, 1, 1) + timedelta(rng.randrange(3_652_000))
        number = rng.randrange(-(10**18), 10**18) // 10 ** rng.randrange(19)
        fields = [number, f"{rng.uniform(-9, 99):.2f}", rng.random(), day, f"{day} 10:20:30.5", "true", '"a, ""b"""']
        lines.append(",".join("" if index and rng.random() < 0.1 else str(each) for index, each in enumerate(fields)))
    result = read("\r\n".join(lines[:1] + lines[1:] * 20))
    assert result.errors.is_empty()
    assert result.frame.equals(duckdb.read_csv("data.csv").pl())
    assert result.frame.dtypes == [pl.Int64, pl.Float64, pl.Float64, pl.Date, pl.Datetime("us"), pl.Boolean, pl.String]
