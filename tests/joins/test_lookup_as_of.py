from datetime import UTC, date, datetime, timedelta
from random import Random

import polars as pl
import pytest

from airflow_dataflow_provider import ComponentFailed, InvalidFlow, Lookup, MemoryDestination
from tests.joins.test_lookup import run

TYPES = [pl.Date, pl.Datetime("ms"), pl.Datetime("us"), pl.Datetime("ns")]
DAY = date(2024, 3, 1)


def as_of(**options):
    return Lookup("k", as_of="at", between=("from", "to"), **options)


def moment(random, dtype):
    """Around 1970, where counts change sign."""
    hours = 0 if dtype == pl.Date else random.choice([0, 0, 7, 23])
    return datetime(1970, 1, 1) + timedelta(days=random.randint(-9, 9), hours=hours)


@pytest.mark.parametrize("seed", range(60))
def test_it_agrees_with_a_search_of_every_version(seed):
    random = Random(seed)
    row_type, version_type = random.choice(TYPES), random.choice(TYPES)
    versions = []
    for key in ["a", "b", "c", None]:
        edges = [None, *sorted(moment(random, version_type) for _ in range(random.choice([0, 1, 4, 20]))), None]
        versions += [(key, *edges[n : n + 2]) for n in range(len(edges) - 1) if random.random() < 0.8]
    random.shuffle(versions)
    rows = [(random.choice([*"abcz", None]), moment(random, row_type) if n % 9 else None) for n in range(60)]

    def in_force(key, at):
        covers = [k == key and (start or at) <= at and (not end or at < end) for k, start, end in versions if at]
        return covers.index(True) if key and any(covers) else None

    reference = pl.DataFrame(versions, {"k": pl.String, "from": pl.Datetime, "to": pl.Datetime}, orient="row")
    reference = reference.cast({"from": version_type, "to": version_type}).with_row_index("version")
    probes = pl.DataFrame(rows, {"k": pl.String, "at": pl.Datetime}, orient="row").cast({"at": row_type})
    found = run(as_of(default=None), probes, reference, batch_rows=random.choice([7, None]))
    assert found.columns == ["k", "at", "version"]
    assert found["version"].to_list() == [in_force(*row) for row in rows]


def test_rows_that_no_version_covers_leave_by_no_match():
    lookup = as_of(columns=["v", "from"])
    missed = lookup.no_match >> MemoryDestination()
    found = run(lookup, {"k": [1] * 4, "at": [4, 5, 9, None]}, {"k": [1], "from": [5], "to": [9], "v": ["x"]})
    assert found.rows() == [(1, 5, "x", 5)]
    assert missed.frame["at"].to_list() == [4, 9, None]


@pytest.mark.parametrize("end", [date(9999, 12, 31), None])
def test_dates_beyond_the_range_of_nanoseconds(end):
    noon = pl.Series([datetime(2024, 3, 1, 12)], dtype=pl.Datetime("ns"))
    assert run(as_of(), {"k": [1], "at": noon}, {"k": [1], "from": [DAY], "to": [end], "v": [2]})["v"][0] == 2
    reference = {"k": [1], "from": noon, "to": [None], "v": [2]}
    found = run(as_of(default=0), {"k": [1] * 3, "at": [date(1, 1, 1), DAY, date(9999, 1, 1)]}, reference)
    assert found["v"].to_list() == [0, 0, 2]


def test_times_in_different_zones_are_compared_as_instants():
    start = pl.Series([datetime(2024, 3, 1, tzinfo=UTC)])
    times = pl.concat([start.dt.offset_by("-1s"), start]).dt.convert_time_zone("Asia/Tokyo")
    found = run(as_of(default=0), {"k": [1, 1], "at": times}, {"k": [1], "from": start, "to": [None], "v": [2]})
    assert found["v"].to_list() == [0, 2]


def test_empty_inputs():
    reference = {"k": [1], "from": [DAY], "to": [None], "v": [2]}
    assert run(as_of(), {"k": [], "at": []}, reference).columns == ["k", "at", "v"]
    assert run(as_of(columns=["v"], default=0), {"k": [1], "at": [DAY]}, {}).rows() == [(1, DAY, 0)]


@pytest.mark.parametrize(
    ("at", "starts", "ends", "message"),
    [
        (1, [1, 4], [5, None], r"overlap.*\{'k': 1\} from 1 to 5, and \{'k': 1\} from 4 to None"),
        (1, [None, None], [2, 3], "overlap"),
        (1, [1, 9], [None, None], "overlap"),
        (1, [5], [1], "ends before it starts"),
        ("2024-03-01", [DAY], [None], "'at' is String. Convert it first"),
        (1, [DAY], [None], "cannot be compared"),
        (DAY, [datetime(2024, 3, 1, tzinfo=UTC)], [None], "give a date or time its zone"),
    ],
)
def test_faults_are_named(at, starts, ends, message):
    with pytest.raises(ComponentFailed, match=message):
        run(as_of(), {"k": [2], "at": [at]}, {"k": [1] * len(starts), "from": starts, "to": ends})


@pytest.mark.parametrize(
    "options",
    [
        {"as_of": "at"},
        {"between": ("from", "to")},
        {"as_of": "at", "between": "from"},
        {"as_of": "at", "between": ("from", "to"), "duplicates": "last"},
    ],
)
def test_arguments_that_do_not_go_together(options):
    with pytest.raises(InvalidFlow, match="as_of="):
        Lookup("k", **options)
