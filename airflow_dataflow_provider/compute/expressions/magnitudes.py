"""How large whole numbers can get: by their types, or by the values in one batch."""

from __future__ import annotations

import math
from typing import Any

import polars as pl

ADDING = {"Plus", "Minus", "SumHorizontal", "CumSumHorizontal"}
MULTIPLYING = {"Multiply", "Mul", "Dot"}
NOT_GROWING = {"FloorDivide", "IntDiv", "Negate", "Abs"}
SUMS = {"Sum", "SumBy", "CumSum"}
PRODUCTS = {"Product", "CumProd"}

LARGEST: dict[type, int] = {
    pl.Boolean: 1,
    **{getattr(pl, f"Int{bits}"): 2 ** (bits - 1) - 1 for bits in (8, 16, 32, 64, 128)},
    **{getattr(pl, f"UInt{bits}"): 2**bits - 1 for bits in (8, 16, 32, 64, 128)},
}
MOST_ROWS = 2**48

Term = str | int
"""What can be measured: a column by its name, or an earlier step by its node's id."""
Operand = tuple[Term | None, float]
"""With the magnitude to assume if it cannot be."""


def of_type(dtype: pl.DataType) -> int:
    return LARGEST[type(dtype)] + dtype.is_signed_integer()


def of_result(operation: str, operands: list[float], rows: int) -> float:
    """From the magnitudes of the operands, each at least 1. None of them is above it."""
    if operation in ADDING:
        return sum(operands)
    if operation in MULTIPLYING:
        return math.prod(operands)
    if operation in NOT_GROWING:
        return max(operands)
    if operation in SUMS:
        return operands[0] * max(rows, 1)
    if operation == "Diff":
        return operands[0] * 2
    return operands[0] ** operands[1] if operation == "Pow" and operands[1] < 128 else math.inf


def of_column(column: pl.Series) -> int:
    bits: Any = column.bitwise_or() or 1  # One quick pass, where the least and the greatest take two.
    return bits if bits > 0 else max(-column.min(), column.max())  # type: ignore[operator, type-var, return-value]


class Risks:
    """The steps of an expression whose types allow an overflow, in the order of their work."""

    def __init__(self) -> None:
        self.steps: list[tuple[Term, str, list[Operand]]] = []

    def are_absent(self, batch: pl.DataFrame) -> bool:
        """Whether the batch's values are too small for any step to leave Int64."""
        known: dict[Term | None, float] = {}
        for result, operation, operands in self.steps:
            for term, _ in operands:
                if isinstance(term, str) and term not in known:
                    known[term] = of_column(batch.get_column(term))
            known[result] = of_result(operation, [known.get(*operand) for operand in operands], batch.height)
            if known[result] > LARGEST[pl.Int64]:
                return False
        return True
