"""The inputs, which are made as they are read. All have `id` (ascending), `key`, `text`, `c0` and `c1`."""

import polars as pl

from airflow_dataflow_provider import Source
from airflow_dataflow_provider.engine import size_of

_BATCH_BYTES = 4 * 10**6
_SAMPLE_ROWS = 4_000
_id, _text = pl.col("id"), pl.col("text")
_is_large = _id % _SAMPLE_ROWS >= _SAMPLE_ROWS - 40


def _plain(ids):
    numbers = {name: (_id.hash(seed) % 100).cast(pl.Int64) for seed, name in enumerate(["c0", "c1"])}
    return ids.with_columns(key=(_id // 4 * 2_654_435_761) % 2**32, text=_id.cast(pl.String), **numbers)


def _wide(ids):
    rows = _plain(ids)
    return rows.hstack([rows[f"c{n % 2}"].alias(f"c{n}") + n for n in range(2, 297)])


def _nested(ids):
    point = pl.struct(**dict.fromkeys("abcdef", _text), path=pl.concat_list("c0", "c1"))
    return _plain(ids).with_columns(tags=pl.concat_list([_text] * 12), point=point)


def _skewed(ids):
    """Half the rows have one key. One in a hundred holds nine tenths of the bytes, and those come together."""
    return _plain(ids).with_columns(
        key=pl.when((_id % 2 == 0) | _is_large).then(0).otherwise("key"),
        text=_text.str.pad_end(pl.when(_is_large).then(40_000).otherwise(0), "x"),
        items=pl.int_ranges(pl.when(_is_large).then(5_000).otherwise(1)),
    )


def _categorical(ids):
    """100,000 categories. Polars keeps each until the run ends, whatever the limit."""
    names = pl.format("customer-{}@example.com", pl.col("key") % 100_000).cast(pl.Categorical)
    level = pl.col("c0").cast(pl.String).cast(pl.Enum([str(n) for n in range(100)]))
    return _plain(ids).with_columns(name=names, level=level, padding=pl.concat_arr(["c0"] * 16))


SHAPES = {
    "wide": _wide,
    "long_text": lambda ids: _plain(ids).with_columns(_text.str.pad_end(1_000, "x")),
    "nested": _nested,
    "skewed": _skewed,
    "categorical": _categorical,
}


class Rows(Source):
    """About `size` bytes of rows."""

    def __init__(self, shape, size, *, is_flat):
        super().__init__()
        self.make, self.is_flat = SHAPES[shape], is_flat
        row_bytes = size_of(self.between(0, _SAMPLE_ROWS)) // _SAMPLE_ROWS
        self.height, self.step = size // row_bytes, _BATCH_BYTES // row_bytes

    def between(self, start, end):
        rows = self.make(pl.int_range(start, end, eager=True).to_frame("id"))
        return rows.drop(pl.selectors.nested()) if self.is_flat else rows

    def read(self, context=None):
        return (self.between(start, min(start + self.step, self.height)) for start in range(0, self.height, self.step))
