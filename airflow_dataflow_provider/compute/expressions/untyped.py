"""Expressions on columns whose type is not known. Polars refuses most functions of a Null column."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

_PLAIN_TYPES = (pl.Int64(), pl.Float64(), pl.String(), pl.Boolean(), pl.Datetime(), pl.Duration(), pl.Binary())
_LIST_TYPES = (pl.List(pl.Null), pl.List(pl.Int64), pl.List(pl.String))
_MAX_TRIALS = 200


def with_types(expr: pl.Expr, schema: Mapping[str, pl.DataType]) -> pl.Expr:
    """`expr`, with each operand that has no type cast to one that its function takes.

    Such an operand is null, so every type gives the same values. A null whose type would depend on the choice has none.
    """
    columns = {name: schema[name] for name in expr.meta.root_names() if name in schema}
    if pl.Null not in columns.values():
        return expr
    row = pl.Schema(schema if expr.meta.has_multiple_outputs() else columns).to_frame().clear(1)
    with contextlib.suppress(RecursionError, pl.exceptions.PolarsError):  # Too deep, or a function cannot be pickled.
        return _typed(expr, row)
    return expr


def without_chosen_types(empty: pl.DataFrame, exprs: Mapping[str, pl.Expr], schema: pl.Schema) -> pl.DataFrame:
    """A result with no rows, in which a column has no type if that would depend on an untyped column of the input."""
    untyped = [name for name, dtype in schema.items() if dtype == pl.Null]

    def is_known(expr: pl.Expr) -> bool:
        names = [name for name in expr.meta.root_names() if name in untyped]
        if not names:
            return True
        frames = [schema.to_frame().cast(dict.fromkeys(names, dtype)) for dtype in (pl.Null(), *_PLAIN_TYPES)]
        return len({_dtype(expr, frame) for frame in frames} - {None}) == 1

    return empty.with_columns(pl.Series(name, dtype=pl.Null) for name, expr in exprs.items() if not is_known(expr))


def _typed(expr: pl.Expr, row: pl.DataFrame) -> pl.Expr:
    if expr.meta.is_column() or all(row.schema.get(name) != pl.Null for name in expr.meta.root_names()):
        return expr
    parts = [part for part in expr.meta.pop() if part.meta.root_names()]
    typed = [_typed(part, row) for part in parts]
    untyped = [place for place, part in enumerate(typed) if _dtype(part, row) == pl.Null]
    plain = _with_parts(expr, parts, typed)
    dtype = _dtype(plain, row) if untyped else None
    if not untyped or dtype in (pl.Boolean, pl.String):
        return plain
    trials: dict[pl.DataType, pl.Expr] = {}
    for count, types in enumerate(itertools.islice(_choices(expr, len(untyped)), _MAX_TRIALS)):
        if trials and count > len(_PLAIN_TYPES):
            break
        casts = {place: typed[place].cast(each) for place, each in zip(untyped, types, strict=True)}
        trial = _with_parts(expr, parts, [casts.get(place, part) for place, part in enumerate(typed)])
        if (found := _dtype(trial, row)) is not None:
            trials.setdefault(found, trial)
    first = next(iter(trials.values()), plain)
    if not trials or (dtype is not None and list(trials) == [dtype]):
        return plain
    is_constant = len(untyped) == len(parts) and "len()" not in str(expr).replace(".len()", "")
    if is_constant and row.select(first).to_series().is_null().all():
        return plain if dtype == pl.Null else first if len(trials) == 1 else first.cast(pl.Null)
    # Beside a Null, Polars makes a written number an Int32, and a sum is null where it should be 0.
    return first if dtype in (None, pl.Int32) or (is_constant and dtype == pl.Null) else plain


def _choices(expr: pl.Expr, count: int) -> Iterator[Sequence[pl.DataType]]:
    """Types for `count` operands: first the same for all."""
    struct = pl.Struct({expr.meta.output_name(raise_if_undetermined=False) or "": pl.Null})  # For `struct.field`.
    types = (*_PLAIN_TYPES, *_LIST_TYPES, struct)
    return itertools.chain(([dtype] * count for dtype in types), itertools.product(types, repeat=count))


def _dtype(expr: pl.Expr, like: pl.DataFrame) -> pl.DataType | None:
    """None if it cannot run on such columns. Polars checks most types only when it runs, also on no rows."""
    with contextlib.suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return next(iter(like.clear().select(expr).dtypes), None)
    return None


def _with_parts(expr: pl.Expr, old: Sequence[pl.Expr], new: Sequence[pl.Expr]) -> pl.Expr:
    """`expr` with other operands. Its serialized form holds that of each operand, whatever the format."""
    if all(one is other for one, other in zip(old, new, strict=True)):
        return expr

    def replaced(data: bytes, pairs: Sequence[tuple[bytes, bytes]]) -> bytes:
        return pairs[0][1].join(replaced(piece, pairs[1:]) for piece in data.split(pairs[0][0])) if pairs else data

    pairs = [(one.meta.serialize(), other.meta.serialize()) for one, other in zip(old, new, strict=True)]
    pairs.sort(key=lambda pair: -len(pair[0]))  # One operand may be a part of another.
    return pl.Expr.deserialize(replaced(expr.meta.serialize(), pairs))
