"""The only module that knows the shape of Polars' serialized expressions. All others work on its `Node`.

Polars lets an expression be rewritten only in that form, which is not a public interface. So the module checks its
assumptions on first use, and refuses any operation that it does not list. It reads the binary form (MessagePack),
because the JSON form turns infinity and NaN into null.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from airflow_dataflow_provider.engine import ColumnError, InvalidFlow

Columns = Mapping[str, pl.DataType]
Rule = Callable[["Node"], "Node"]

ADDING = {"Plus", "Minus", "SumHorizontal", "CumSumHorizontal"}
MULTIPLYING = {"Multiply", "Mul", "Dot"}
DIVIDING = {"TrueDivide", "RustDivide"}
NOT_GROWING = {"FloorDivide", "TruncDivide", "IntDiv", "Negate", "Abs"}
SUMS = {"Sum", "CumSum"}
PRODUCTS = {"Product", "CumProd"}
COMPARING = {"Eq", "EqValidity", "EqMissing", "NotEq", "NotEqValidity", "Lt", "LtEq", "Gt", "GtEq", "IsBetween"}
CHOOSING = {"Ternary", "FillNull", "Coalesce", "MinHorizontal", "MaxHorizontal"}
_ON_FIRST_INPUT = SUMS | PRODUCTS | {"Diff", "OffsetBy"}
ARITHMETIC = ADDING | MULTIPLYING | DIVIDING | NOT_GROWING | _ON_FIRST_INPUT | {"Pow", "MeanHorizontal", "Duration"}
_OTHER_OPERATIONS = """
    All AllHorizontal And Any AnyHorizontal Append ApproxNUnique ApproxQuantile ArgMax ArgMin ArgSort ArgUnique
    ArgWhere AsList AsStruct Atan2 BaseUtcOffset Bin BinaryExpr Bitwise Business CastTimeUnit Categorical Cbrt Ceil
    Century Clip Combine Concat ConcatExpr Contains ConvertTimeZone Correlation Count CountMatches CumCount
    CumFoldHorizontal CumMax CumMin CumReduceHorizontal Cut DSTOffset Date DateDiff DatetimeFunction Day DaysInMonth
    Div DropNans DropNulls Entropy Erf Erfc EwmMean EwmMeanBy EwmStd EwmSum EwmSumBy EwmVar Exp ExtendConstant
    Extension FfiPlugin FillNullWithStrategy First FirstNonNull Floor FoldHorizontal GatherEvery Get HasNulls Hash Hist
    Hour Implode IndexOf Interpolate InterpolateBy IsClose IsDuplicated IsEmpty IsFinite IsFirstDistinct IsIn
    IsInfinite IsLastDistinct IsLeapYear IsNan IsNotNan IsNotNull IsNull IsSorted IsUnique IsoYear Item Join Kurtosis
    Last LastNonNull Length Log Log1p LogicalAnd LogicalOr LowerBound MapExpr Max MaxBy Mean Median Microsecond
    Millennium Millisecond Min MinBy Minute Mm3Hash Mode Modulus Month MonthEnd MonthStart NUnique Nanosecond Not
    NullCount Or OrdinalDay PctChange PeakMax PeakMin QCut Quantile Quarter RLE RLEID Random Range Rank
    ReduceHorizontal Reinterpret Rem Repeat RepeatBy Replace ReplaceStrict ReplaceTimeZone Reshape Reverse RollingExpr
    RollingExprBy Round RoundSF RowDecode RowEncode Sample SearchSorted Second SetOperation SetSortedFlag Shift
    ShiftAndFill Sign Skew Sqrt Std StringExpr StructExpr Time TimeStamp ToArray ToFloat ToList ToMap ToPhysical
    ToString ToStruct TopK TopKBy TotalDays TotalHours TotalMicroseconds TotalMilliseconds TotalMinutes
    TotalNanoseconds TotalSeconds Trigonometry Truncate Unique UniqueCounts UpperBound ValueCounts Var Week WeekDay
    XLogY Xor Year
"""
_NAMESPACES = {"ListExpr", "ArrayExpr", "TemporalExpr", "Boolean", "Sql", "Binary"}
_LEAVES = {"Column", "Selector", "Literal", "Int", "Float", "Series", "Element", "Field", "Len", "DataTypeFunction"}
_INPUT_KEYS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(["Function", "AnonymousFunction", "Explode"], ("input",)),
    **dict.fromkeys(["Cast", "Sort", "RenameAlias"], ("expr",)),
    **dict.fromkeys(["Eval", "StructEval"], ("expr", "evaluation")),
    "Alias": (0,),
    "BinaryExpr": ("left", "right"),
    "Ternary": ("truthy", "falsy", "predicate"),
    "Filter": ("input", "by"),
    "Gather": ("expr", "idx"),
    "SortBy": ("expr", "by"),
    "Slice": ("input", "offset", "length"),
    "Over": ("function", "partition_by", "order_by"),
    "Rolling": ("function", "index_column"),
}
KNOWN = {*ARITHMETIC, *COMPARING, *CHOOSING, *_OTHER_OPERATIONS.split(), *_LEAVES, *_INPUT_KEYS, "KeepName"}
MAX_DEPTH = 200


class Node:
    """One operation of an expression, with its inputs. It never changes: each method returns another node.

    `op` is Polars' name without a namespace, so `sum()`, `list.sum()` and `rolling_sum(3)` are all "Sum". A number
    that was written without a type is "Int" or "Float".
    """

    def __init__(self, raw: Any, op: str, inputs: list[Node], typer: Callable[[Any], pl.DataType]) -> None:
        self._raw, self._typer = raw, typer
        self._kind, self._body = _variant(raw)
        self._dtype: pl.DataType | None = None
        self.op, self.inputs = op, inputs
        self.operands = inputs[:1] if op in _ON_FIRST_INPUT else inputs[:2] if op == "Ternary" else inputs
        """The inputs but for settings, such as the condition of a `when` or the distance of a `diff`."""
        self.ops = {op}
        """Its own operation and all those below it."""
        for each in inputs:
            self.ops |= each.ops

    @property
    def expr(self) -> pl.Expr:
        return _encode(self._raw)

    @property
    def dtype(self) -> pl.DataType:
        if self._dtype is None:
            self._dtype = _number_dtype(self.value) if self.op in ("Int", "Float") else self._typer(self._raw)
        return self._dtype

    @property
    def value(self) -> Any:
        """The name of a "Column", the number of an "Int" or "Float", a "Quantile"'s method, or the ddof of "Var"."""
        if self.op in ("Int", "Float"):
            number = self._body["Dyn"][self.op]
            return int.from_bytes(number, signed=True) if self.op == "Int" else number
        if self.op == "Quantile":
            return self._body["function"]["Quantile"]["method"]
        return self._body[self.op][1] if self.op in ("Var", "Std") else self._body

    @property
    def is_function(self) -> bool:
        return self._kind in ("Function", "AnonymousFunction")

    @property
    def is_aggregation(self) -> bool:
        """Whether it reduces the rows of a group, as `sum()` does and `list.sum()` does not."""
        return self._kind == "Agg" or self.op in ("NullCount", "Quantile", "Any", "All")

    def with_inputs(self, *inputs: Node) -> Node:
        """With these in the place of its first inputs."""
        if all(map(operator.is_, inputs, self.inputs)):
            return self
        raw = self._raw
        for path, new in zip(_input_paths(self._kind, self._body), inputs, strict=False):
            raw = _replaced(raw, (self._kind, *path), new._raw)
        return Node(raw, self.op, [*inputs, *self.inputs[len(inputs) :]], self._typer)

    def cast(self, dtype: pl.DataType) -> Node:
        """Strictly: a value that does not fit is an error."""
        cast = Node({"Cast": {**_cast_options(dtype), "expr": self._raw}}, "Cast", [self], self._typer)
        cast._dtype = dtype
        return cast

    def like(self, expr: pl.Expr) -> Node:
        """`expr` as a node that sees the same columns."""
        return _build(_decode(expr.meta.serialize()), self._typer)

    def rewrite(self, rule: Rule) -> Node:
        """Apply `rule` to every node, inputs first."""
        return _build(self._raw, self._typer, rule)


def parse(expr: pl.Expr, columns: Columns) -> Node:
    _check_polars()
    return _build(_decode(expr.meta.serialize()), functools.partial(_dtype, columns))


def rewrite(expr: pl.Expr, columns: Columns, rule: Rule = lambda node: node) -> pl.Expr:
    """`expr` with `rule` applied to every node, inputs first. If nothing changes, it is `expr` itself."""
    _check_polars()
    try:
        serialized = expr.meta.serialize()
    except pl.exceptions.PolarsError as error:
        if all(part.meta.is_column() for part in expr.meta.pop()) and str(expr).endswith(".python_udf()"):
            return expr
        raise InvalidFlow(
            f"the Python function in {expr} cannot be pickled, which it takes to keep the arithmetic around it exact. "
            "Apply it to plain columns in a DerivedColumn of its own, or use RowTransformation."
        ) from error
    with contextlib.suppress(RecursionError):
        raw, typer = _decode(serialized), functools.partial(_dtype, columns)
        if b"Selector" in serialized and columns:
            raw = _build(raw, typer, functools.partial(_expand_selectors, columns))._raw
        root = _build(raw, typer, rule, MAX_DEPTH)
        return expr if root._raw is raw else root.expr
    if not re.search("|".join(ARITHMETIC).encode(), serialized):
        return expr
    raise InvalidFlow(
        f"an expression with arithmetic is nested over {MAX_DEPTH} levels deep. "
        "Use pl.sum_horizontal for a long sum, or replace_strict or a Lookup for a long chain of conditions."
    )


def _build(raw: Any, typer: Any, rule: Rule = lambda node: node, max_depth: int = 10 * MAX_DEPTH) -> Node:
    if max_depth < 0:
        raise RecursionError
    kind, body = _variant(raw)
    if (op := _operation(kind, body)) not in KNOWN:
        raise InvalidFlow(
            f"an expression uses Polars' operation {op}, whose arithmetic cannot be checked. "
            "Write it another way, or run it unchecked in a BatchTransformation."
        )
    if op == "Column" and not body and typer.func is _element_dtype:  # `list.filter` writes its element so.
        raw = op = "Element"
    inputs: list[Node] = []
    inner = typer
    for path in _input_paths(kind, body):
        given = functools.reduce(operator.getitem, path, body)
        inputs.append(_build(given, inner, rule, max_depth - 1))
        if inputs[-1]._raw is not given:
            raw = _replaced(raw, (kind, *path), inputs[-1]._raw)
        if kind in ("Eval", "StructEval"):
            inner = functools.partial(_element_dtype if kind == "Eval" else _field_dtype, inputs[0])
    return rule(Node(raw, op, inputs, typer))


def _decode(serialized: bytes) -> Any:
    import msgspec

    return msgspec.msgpack.decode(serialized)


def _encode(raw: Any) -> pl.Expr:
    import msgspec

    return pl.Expr.deserialize(io.BytesIO(msgspec.msgpack.encode(raw)))


def _variant(raw: Any) -> tuple[str, Any]:
    return (raw, None) if isinstance(raw, str) else next(iter(raw.items()))


def _operation(kind: str, body: Any) -> str:
    if kind == "Literal":
        name = _variant(body.get("Dyn", body))[0]
        return name if name in ("Int", "Float", "Series") else kind
    if kind == "Function":
        kind, body = _variant(body["function"])
        while kind in _NAMESPACES:
            kind, body = _variant(body)
        if kind == "Pow" and body != "Generic":
            return body
        if kind.startswith("RollingExpr") and not body["options"].get("weights"):  # Weights make it work in floats.
            return "Sum" if body.get("function", body.get("function_by")) in ("Sum", "SumBy") else kind
        return kind
    return body["op"] if kind == "BinaryExpr" else _variant(body)[0] if kind == "Agg" else kind


def _input_paths(kind: str, body: Any) -> list[tuple[Any, ...]]:
    """For each input, the keys that lead to it from the node's body."""
    if kind == "Agg":
        name, inner = _variant(body)
        return [(name, 0) if isinstance(inner, list) else (name, "input") if "input" in inner else (name,)]
    paths: list[tuple[Any, ...]] = [()] if kind == "KeepName" else []
    for key in _INPUT_KEYS.get(kind, ()):
        if isinstance(body[key], list):
            paths += [(key, index) for index in range(1 if key == "order_by" else len(body[key]))]
        elif body[key] is not None:
            paths.append((key,))
    return paths


def _replaced(holder: Any, path: tuple[Any, ...], value: Any) -> Any:
    holder = copy.copy(holder)
    holder[path[0]] = _replaced(holder[path[0]], path[1:], value) if path[1:] else value
    return holder


@functools.cache
def _cast_options(dtype: pl.DataType) -> Any:
    return _decode(pl.col("").cast(dtype).meta.serialize())["Cast"]


def _expand_selectors(columns: Columns, node: Node) -> Node:
    """Give a function such as `sum_horizontal(cs.numeric())` an input for each column, as their types may differ."""
    if node._kind != "Function" or "Selector" not in node.ops or len(_outputs(columns, node.expr)) != 1:
        return node

    def nth_column(index: int, part: Node) -> Node:
        names = _outputs(columns, part.expr).names() if part.op == "Selector" else None
        return Node({"Column": names[index % len(names)]}, "Column", [], part._typer) if names else part

    inputs = [
        each.rewrite(functools.partial(nth_column, index))
        for each in node.inputs
        for index in range(_count_outputs(columns, each))
    ]
    raw = _replaced(node._raw, ("Function", "input"), [each._raw for each in inputs])
    return Node(raw, node.op, inputs, node._typer)


def _count_outputs(columns: Columns, node: Node) -> int:
    if node.op == "Selector":
        return len(_outputs(columns, node.expr))
    return max((_count_outputs(columns, each) for each in node.inputs), default=1)


def _outputs(columns: Columns, expr: pl.Expr) -> pl.Schema:
    return pl.LazyFrame(schema=columns).select(expr).collect_schema()


def _dtype(columns: Columns, raw: Any) -> pl.DataType:
    if "Column" in raw:
        return columns[raw["Column"]]
    expr = _encode(raw)
    if not expr.meta.has_multiple_outputs():
        return pl.dtype_of(expr).collect_dtype(columns)
    dtypes = set(_outputs(columns, expr).dtypes())
    if len(dtypes) != 1:
        raise ColumnError(f"{expr} must stand for columns of one type. Name each column in an expression of its own.")
    return dtypes.pop()


def _number_dtype(number: float) -> pl.DataType:
    if isinstance(number, float):
        return pl.Float64()
    return pl.Int64() if -(2**63) <= number < 2**63 else pl.UInt64() if 0 < number < 2**64 else pl.Int128()


def _element_dtype(container: Any, raw: Any) -> pl.DataType:
    """The type of a node inside `list.eval` and its kin."""
    stand_in = container.like(pl.lit(None)).cast(pl.List(getattr(container.dtype, "inner", container.dtype)))
    return container._typer({"Eval": {"expr": stand_in._raw, "evaluation": raw, "variant": "List"}}).inner


def _field_dtype(struct: Any, raw: Any) -> pl.DataType:
    """The type of a node inside `struct.with_fields`."""
    body = {"expr": struct._raw, "evaluation": [{"Alias": [raw, "\0"]}], "variant": "WithFields"}
    return struct._typer({"StructEval": body}).fields[-1].dtype


@functools.cache
def _check_polars() -> None:
    """Take known expressions apart and put them together again. It runs no query, so it is safe before a fork."""
    a, b = pl.col("a"), pl.col("b")
    samples: list[tuple[str, Callable[[pl.Expr], pl.Expr]]] = [
        ("Plus", lambda x: x + 2),
        ("Mul", lambda x: pl.sql_expr(f"{x.meta.output_name()} * c")),
        ("Sum", lambda x: x.sum()),
        ("Sum", lambda x: x.list.sum()),
        ("Ternary", lambda x: pl.when("c").then(x).otherwise(0.5)),
    ]
    try:
        for op, make in samples:
            node = _build(_decode(make(a).meta.serialize()), None)
            if node.op != op or not node.with_inputs(node.like(b)).expr.meta.eq(make(b)):
                raise ValueError(make(a))
        if node.like(pl.lit(-2)).value != -2 or not node.like(a).cast(pl.Int8()).expr.meta.eq(a.cast(pl.Int8)):
            raise ValueError("a number or a cast")
    except Exception as error:
        raise InvalidFlow(
            f"Polars {pl.__version__} serializes expressions in an unknown way, so their arithmetic cannot be "
            "checked. Install a version of Polars that this package's requirements allow."
        ) from error
