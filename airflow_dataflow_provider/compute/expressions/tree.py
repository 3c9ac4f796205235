"""An expression as plain dicts and lists, which is the one form in which Polars lets it be rewritten.

This is Polars' binary serialization, which is MessagePack. Its JSON form would turn infinity and NaN into null.
"""

from __future__ import annotations

import copy
import functools
import io
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import polars as pl

from airflow_dataflow_provider.engine import ColumnError

Node = dict[str, Any]
Columns = Mapping[str, pl.DataType]
Typer = Callable[[Node], pl.DataType]

_LEAVES = frozenset({"Column", "Literal", "Selector", "Field"})
_COUNTS_ROWS = re.compile(r"(?<!\.)len\(\)")
_NAMESPACES = frozenset({"ListExpr", "ArrayExpr", "TemporalExpr", "Sql", "Binary"})


def parse(serialized: bytes) -> Node:
    import msgspec

    return msgspec.msgpack.decode(serialized)


def to_node(expr: pl.Expr) -> Node:
    return parse(expr.meta.serialize())


def to_expr(node: Node) -> pl.Expr:
    import msgspec

    return pl.Expr.deserialize(io.BytesIO(msgspec.msgpack.encode(node)))


def cast(node: Node, dtype: pl.DataType | type[pl.DataType]) -> Node:
    return {"Cast": {**_cast_template(dtype), "expr": node}}


@functools.cache
def _cast_template(dtype: pl.DataType) -> Node:
    return to_node(pl.col("").cast(dtype))["Cast"]


def times(node: Node, factor: float) -> Node:
    return {"BinaryExpr": {"left": node, "op": "Multiply", "right": to_node(pl.lit(factor))}}


def become(node: Node, replacement: Node) -> None:
    """Change a node where it stands. To wrap it, pass a replacement that holds `dict(node)`."""
    node.clear()
    node.update(replacement)


def replaced(root: Node, part: Node, replacement: pl.Expr) -> Node:
    """A copy, with something else in the place of one of its nodes."""
    return copy.deepcopy(root, {id(part): to_node(replacement)})


def number(node: Node) -> int | float | None:
    """The value of a number that was written without a type."""
    match node:
        case {"Literal": {"Dyn": {"Int": bytes(value)}}}:
            return int.from_bytes(value, signed=True)
        case {"Literal": {"Dyn": {"Float": float(value)}}}:
            return value
    return None


def function_name(function: str | Node) -> str:
    """Its name without namespace or options: "Sum" for `list.sum()` and `rolling_sum(3)` alike."""
    if isinstance(function, str):
        return function
    [(name, options)] = function.items()
    if name in _NAMESPACES:
        return function_name(options)
    if name.startswith("RollingExpr") and not options["options"].get("weights"):  # Weights make it work in floats.
        return function_name(options.get("function") or options["function_by"])
    return name


def bottom_up(root: Node, columns: Columns) -> Iterator[tuple[Node, Typer]]:
    """Each node after all below it, with what tells the types of its inputs. It does not recurse: trees are deep."""
    found: list[tuple[Node, Typer]] = []
    waiting: list[tuple[Any, Typer]] = [(root, functools.partial(_dtype, columns))]
    while waiting:
        item, typer = waiting.pop()
        if isinstance(item, list):
            waiting.extend((each, typer) for each in item)
        elif isinstance(item, dict) and _LEAVES.isdisjoint(item):
            found.append((item, typer))
            if body := item.get("Eval") or item.get("StructEval"):
                inner = _element_dtype if "Eval" in item else _field_dtype
                waiting += [(body["expr"], typer), (body["evaluation"], functools.partial(inner, body, typer))]
            else:
                waiting.extend((each, typer) for each in item.values())
    return reversed(found)


def depth(root: Node) -> int:
    """How many expressions lie inside one another, each of which is a dict of one key."""
    deepest, waiting = 0, [(root, 0)]
    while waiting:
        item, above = waiting.pop()
        deepest = max(deepest, above)
        if isinstance(item, list):
            waiting.extend((each, above) for each in item)
        elif isinstance(item, dict) and _LEAVES.isdisjoint(item):
            waiting.extend((each, above + (len(item) == 1)) for each in item.values())
    return deepest


def expand_selectors(root: Node, columns: Columns) -> None:
    """Give a function such as `sum_horizontal(cs.numeric())` an input for each column, as their types may differ."""
    for node, _ in bottom_up(root, columns):
        if "Function" in node and _selectors(node) and len(_outputs(columns, node)) == 1:
            inputs = node["Function"]["input"]
            inputs[:] = [single for each in inputs for single in _expanded(each, columns)]


def with_constants_blanked(expr: pl.Expr) -> pl.Expr:
    """`expr` with a null for each constant made of a Series, as in `is_in(series.implode())`, for checking only.

    Polars takes any Series for a column that has to line up with the whole input.
    """
    root = to_node(expr)
    for node, _ in bottom_up(root, {}):
        inputs = node.get("input")
        for place, each in enumerate(inputs if isinstance(inputs, list) else ()):
            part = to_expr(each)
            if "Series" in str(part) and not part.meta.root_names() and not part.meta.has_multiple_outputs():
                values = pl.select(part).to_series()
                if len(values) == 1 and not _COUNTS_ROWS.search(str(part)):
                    inputs[place] = cast(to_node(pl.lit(None)), values.dtype)  # type: ignore[index]
    return to_expr(root)


def _expanded(node: Node, columns: Columns) -> Iterator[Node]:
    selections = [pl.Schema(columns).to_frame().select(to_expr(each)).columns for each in _selectors(node)]
    for place in range(max(map(len, selections), default=1)):
        single = copy.deepcopy(node) if selections else node
        for selector, names in zip(_selectors(single), selections, strict=True):
            become(selector, {"Column": names[place % len(names)]})
        yield single


def _selectors(item: Any) -> list[Node]:
    if isinstance(item, dict) and "Selector" in item:
        return [item]
    parts = item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return [selector for part in parts for selector in _selectors(part)]


def _outputs(columns: Columns, node: Node) -> list[pl.DataType]:
    return pl.LazyFrame(schema=columns).select(to_expr(node)).collect_schema().dtypes()


def _dtype(columns: Columns, node: Node) -> pl.DataType:
    if "Column" in node:
        return columns[node["Column"]]
    expr = to_expr(node)
    if not expr.meta.has_multiple_outputs():
        return pl.dtype_of(expr).collect_dtype(columns)
    dtypes = set(_outputs(columns, node))
    if len(dtypes) != 1:
        raise ColumnError(f"{expr} must stand for columns of one type. Name each column in an expression of its own.")
    return dtypes.pop()


def _element_dtype(body: Node, outer: Typer, node: Node) -> pl.DataType:
    """The type of a node inside `list.eval` and its kin."""
    container = outer(body["expr"])
    element = container.inner if isinstance(container, pl.List | pl.Array) else container
    stand_in = cast(to_node(pl.lit(None)), pl.List(element))
    return outer({"Eval": {"expr": stand_in, "evaluation": node, "variant": "List"}}).inner  # type: ignore[attr-defined]


def _field_dtype(body: Node, outer: Typer, node: Node) -> pl.DataType:
    """The type of a node inside `struct.with_fields`."""
    return outer({"StructEval": {**body, "evaluation": [{"Alias": [node, "\0"]}]}}).fields[-1].dtype  # type: ignore[attr-defined]
