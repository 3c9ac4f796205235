"""Seeded tables with awkward keys."""

from datetime import UTC, datetime
from decimal import Decimal

import polars as pl

KEYS = {
    "integer": pl.Series([-(2**63), -3, 0, 1, 2, 7, 2**63 - 1]),
    "dense": pl.Series([-2, -1, 0, 1, 2, 3, 5], dtype=pl.Int8),
    "float": pl.Series([float("-inf"), -1.5, 0.0, 0.25, 1e300, float("nan")]),
    "text": pl.Series(["", "a", "B", "é", "a much longer key than twelve bytes"]),
    "decimal": pl.Series([Decimal("-1.10"), Decimal("0.00"), Decimal("1.05"), Decimal("12345678901234567890.12")]),
    "zoned": pl.Series([datetime(2026, 3, 29, hour, tzinfo=UTC) for hour in range(4)]),
    "flag": pl.Series([False, True]),
}


def random_table(random, kinds, label):
    """Skewed, repeated and null keys `k0`, `k1`, ..., and a row number named `label`."""
    height = random.choice([0, 1, 8, 40])
    columns = {}
    for place, kind in enumerate(kinds):
        choices = [None, *range(len(KEYS[kind]))]
        picks = random.choices(choices, [random.random() ** 3 for _ in choices], k=height)
        columns[f"k{place}"] = KEYS[kind].gather(pl.Series(picks, dtype=pl.UInt32))
    return pl.DataFrame(columns).with_row_index(label)


def random_kinds(random):
    return random.choices(list(KEYS), k=random.choice([1, 1, 2]))
