"""A night's load of a dimension and of a change feed, on a PostgreSQL with default settings."""

import contextlib
import functools
import os
import subprocess

from benchmarks.harness import OURS, Job, Target
from benchmarks.jobs.databases import _database, _psql, _warmed

ROWS = 1_000_000
COLUMNS = "id BIGINT, name VARCHAR(25), city VARCHAR(15), balance DECIMAL(15,2)"
VALUES = "id, 'Customer#' || id AS name, {city} AS city, (id % 100000 / 100.0)::numeric(15,2) AS balance"
CITY = "'City ' || id % 1000"


@contextlib.contextmanager
def _serving():
    from tests.support.databases import start_postgres

    with start_postgres("bench") as server:
        os.environ.update(server.env)
        yield


def _export(database, query, folder):
    path = folder / "in.csv"
    subprocess.run(_psql(database, f"\\copy ({query}) TO '{path}' (FORMAT csv, HEADER)"), check=True)
    return path


def _yesterday(rows):
    """It lacks 1% of today's members, and has another city for 1%."""
    values = VALUES.format(city=f"CASE WHEN id % 100 = 1 THEN 'old' ELSE {CITY} END")
    return f"SELECT {values} FROM generate_series(1, {rows}) id WHERE id % 100 <> 0"


def _today(database, folder, rows):
    return _export(database, f"SELECT {VALUES.format(city=CITY)} FROM generate_series(1, {rows}) id", folder)


def _dimension(folder, rows):
    database = _database()
    database.run("DROP TABLE IF EXISTS target, dataflow_first_target")
    database.run(f"CREATE TABLE target (sk BIGSERIAL PRIMARY KEY, {COLUMNS}, valid_from DATE, valid_to DATE)")
    database.run(f"INSERT INTO target (id, name, city, balance) {_yesterday(rows)}", "CREATE INDEX ON target (id)")
    # What the nights before would have left.
    database.run("CREATE TABLE dataflow_first_target AS SELECT id, DATE '2024-01-01' AS valid_from FROM target")
    database.run("INSERT INTO dataflow_first_target VALUES (NULL, '2024-01-01')")
    database.run("CREATE INDEX ON dataflow_first_target (id)", "VACUUM ANALYZE", "CHECKPOINT")
    return database, _today(database, folder, rows)


def dimension_flow(folder, rows=ROWS):
    from airflow_dataflow_provider import CsvSource, DimensionDestination

    options = {"keys": "id", "type2": ["name", "city", "balance"], "effective": "2024-01-02"}
    return _warmed(
        CsvSource(_dimension(folder, rows)[1]) >> DimensionDestination(conn_id="bench", table="target", **options)
    )


def dimension_psql(folder):
    database, path = _dimension(folder, ROWS)
    command = _psql(
        database,
        f"CREATE TEMP TABLE s ({COLUMNS})",
        f"\\copy s FROM '{path}' (FORMAT csv, HEADER)",
        "UPDATE target t SET valid_to = '2024-01-02' FROM s WHERE t.id = s.id AND valid_to IS NULL "
        "AND (t.name, t.city, t.balance) IS DISTINCT FROM (s.name, s.city, s.balance)",
        "INSERT INTO target (id, name, city, balance, valid_from) SELECT *, '2024-01-02' FROM s "
        "WHERE NOT EXISTS (SELECT FROM target t WHERE t.id = s.id AND valid_to IS NULL)",
    )
    return functools.partial(subprocess.run, command, check=True)


def dimension_dlt(folder):
    """With the memory for sorts that it needs: with the default, it runs for over a quarter of an hour."""
    import dlt
    import pyarrow.csv
    from dlt.sources.helpers.transform import add_row_hash_to_table

    database = _database()
    database.run("DROP TABLE IF EXISTS target, _dlt_loads, _dlt_version, _dlt_pipeline_state")
    database.run("DROP SCHEMA IF EXISTS public_staging CASCADE")
    destination = dlt.destinations.postgres(f"{database.uri}?options=-cwork_mem%3D256MB")
    pipeline = dlt.pipeline("customers", pipelines_dir=str(folder), destination=destination, dataset_name="public")
    types = pyarrow.csv.ConvertOptions(column_types={"balance": pyarrow.decimal128(15, 2)})
    scd2 = {"disposition": "merge", "strategy": "scd2", "row_version_column_name": "row_hash"}
    scd2["validity_column_names"] = ["valid_from", "valid_to"]

    def load(path):
        rows = dlt.resource([pyarrow.csv.read_csv(path, convert_options=types)], name="target", write_disposition=scd2)
        pipeline.run(rows.add_map(add_row_hash_to_table("row_hash")), loader_file_format="csv")

    load(_export(database, _yesterday(ROWS), folder))
    database.run("VACUUM ANALYZE", "CHECKPOINT")
    return functools.partial(load, _today(database, folder, ROWS))


def _versions(folder, returned):
    """As shares, which are the same at any size."""
    ((current, closed, old),) = _database().run(
        "SELECT count(*) - count(valid_to), count(valid_to), "
        "count(*) FILTER (WHERE city = 'old' AND valid_to IS NULL) FROM target"
    )
    return [closed / current, old]


def _feed(folder, rows):
    """Of its changes, a fifth are overridden by a later one, and a tenth delete. Half the keys are new."""
    database = _database()
    database.run("DROP TABLE IF EXISTS target, dataflow_deleted_target")
    database.run(f"CREATE TABLE target ({COLUMNS}, seq BIGINT, PRIMARY KEY (id))")
    database.run(f"INSERT INTO target SELECT {VALUES.format(city=CITY)}, 0 FROM generate_series(1, {rows * 2 // 5}) id")
    # Earlier feeds have deleted some keys. With none, the hand-written insert would get a quadratic plan.
    database.run("CREATE TABLE dataflow_deleted_target AS SELECT -id AS id, seq FROM target LIMIT 10000")
    database.run("CREATE INDEX ON dataflow_deleted_target (id)", "VACUUM ANALYZE", "CHECKPOINT")
    changes = f"SELECT seq, seq::bigint * 7919 % {rows * 4 // 5} + 1 AS id FROM generate_series(1, {rows}) seq"
    values = VALUES.format(city="'City ' || seq % 1000")
    query = f"SELECT {values}, seq, CASE WHEN seq % 10 = 3 THEN 'D' ELSE 'U' END AS op FROM ({changes}) changes"
    return database, _export(database, query, folder)


def feed_flow(folder, rows=ROWS):
    import polars as pl

    from airflow_dataflow_provider import CsvSource, DbDestination

    options = {"mode": "upsert", "keys": "id", "sequence": "seq", "delete_when": pl.col("op") == "D"}
    return _warmed(CsvSource(_feed(folder, rows)[1]) >> DbDestination(conn_id="bench", table="target", **options))


def feed_psql(folder):
    """It keeps tombstones too, without which a replay would bring deleted rows back."""
    database, path = _feed(folder, ROWS)
    command = _psql(
        database,
        f"CREATE TEMP TABLE s ({COLUMNS}, seq BIGINT, op TEXT)",
        f"\\copy s FROM '{path}' (FORMAT csv, HEADER)",
        "CREATE TEMP TABLE l AS SELECT DISTINCT ON (id) * FROM s ORDER BY id, seq DESC",
        "ANALYZE l (id)",
        "DELETE FROM target t USING l WHERE t.id = l.id AND op = 'D' AND l.seq > t.seq",
        "UPDATE dataflow_deleted_target d SET seq = l.seq FROM l WHERE d.id = l.id AND op = 'D' AND l.seq > d.seq",
        "INSERT INTO dataflow_deleted_target SELECT id, seq FROM l WHERE op = 'D' "
        "AND NOT EXISTS (SELECT FROM dataflow_deleted_target d WHERE d.id = l.id)",
        "UPDATE target t SET (name, city, balance, seq) = (l.name, l.city, l.balance, l.seq) FROM l "
        "WHERE t.id = l.id AND op <> 'D' AND l.seq > t.seq",
        "INSERT INTO target SELECT id, name, city, balance, seq FROM l WHERE op <> 'D' "
        "AND NOT EXISTS (SELECT FROM target t WHERE t.id = l.id) "
        "AND NOT EXISTS (SELECT FROM dataflow_deleted_target d WHERE d.id = l.id AND d.seq >= l.seq)",
    )
    return functools.partial(subprocess.run, command, check=True)


def _fed(folder, returned):
    ((count, last, mean),) = _database().run("SELECT count(*), max(seq), avg(seq) FROM target")
    return [round(count / last, 3), round(float(mean / last), 3)]


def _tenfold(name, flow, digest):
    contenders = {OURS: functools.partial(flow, rows=10 * ROWS), "a tenth": flow}
    return Job(name, contenders, digest, [Target(["a tenth"], 10 * 1.15)], prepare=_serving, rounds=1, long=True)


JOBS = [
    Job(
        "dimension",
        {OURS: dimension_flow, "psql": dimension_psql},
        _versions,
        [Target(["psql"], 1.3)],
        prepare=_serving,
    ),
    Job(
        "dimension_dlt",
        {OURS: dimension_flow, "dlt": dimension_dlt},
        _versions,
        [Target(["dlt"], 1 / 4)],
        prepare=_serving,
        rounds=1,
    ),
    Job("feed", {OURS: feed_flow, "psql": feed_psql}, _fed, [Target(["psql"], 1.3)], prepare=_serving, rounds=2),
    _tenfold("dimension_10x", dimension_flow, _versions),
    _tenfold("feed_10x", feed_flow, _fed),
]
