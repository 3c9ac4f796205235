"""The tables. All have `id` (ascending), `key` (scattered, eight rows to a value), `text`, `c0` and `c1`."""

from functools import cached_property

import polars as pl

_id, _key, _text = pl.col("id"), pl.col("key"), pl.col("text")
_is_rare = _id.hash(1) % 20 == 0


def _numbers(count):
    return {f"c{n}": (_id.hash(n + 2) % 100).cast(pl.Int64) for n in range(count)}


def _table(rows):
    key = (_id.hash() % (rows // 8)).cast(pl.Int64) * 1009
    return pl.select(id=pl.int_range(rows)).with_columns(key=key, text=_id.cast(pl.String), **_numbers(2))


SHAPES = {
    "100": lambda: _table(100),
    "1M": lambda: _table(10**6),
    "10M": lambda: _table(10**7),
    "500_columns": lambda: _table(20_000).with_columns(**_numbers(497)),
    "long_text": lambda: _table(50_000).with_columns(note=_text.str.pad_end(2000, "x")),
    "text_keys": lambda: _table(10**6).with_columns(key=pl.format("customer-{}@example.com", _key)),
    "nested": lambda: _table(500_000).with_columns(
        tags=pl.concat_list(_text, _text), point=pl.struct(_text, path=pl.concat_list("c0", "c1"))
    ),
    "mostly_nulls": lambda: _table(10**6).with_columns(pl.when(_is_rare).then(pl.exclude("id"))),
    "hot_key": lambda: _table(10**6).with_columns(key=pl.when(_is_rare).then(_key).otherwise(_key.first())),
}


class Tables:
    """One shape's rows, and the other inputs that are made from them."""

    def __init__(self, shape):
        self.rows = SHAPES[shape]().rechunk()

    @cached_property
    def dicts(self):
        return self.rows.to_dicts()

    @cached_property
    def reference(self):
        """A row for each key, with columns of other names."""
        firsts = self.rows.drop_nulls("key").unique("key", keep="first", maintain_order=True)
        return firsts.select("key", pl.exclude("key").name.prefix("first_")).rechunk()

    @cached_property
    def sorted_rows(self):
        return self.rows.sort("key", maintain_order=True).rechunk()

    @cached_property
    def sorted_reference(self):
        return self.reference.sort("key").rechunk()

    @cached_property
    def sorted_halves(self):
        return [self.sorted_rows.filter(_id % 2 == half).rechunk() for half in (0, 1)]
