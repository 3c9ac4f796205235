"""What text shows about its decimal mark. Only a number such as 1.500 or 1,500 has two readings."""

from __future__ import annotations

import polars as pl

AROUND_NUMBERS = " \u00a0€$£%"

_TWO_READINGS = r"^[^0-9.,]*[1-9][0-9]{{0,2}}[{}][0-9]{{3}}[^0-9.,]*$"
_COMMA_NUMBER = r"^(?:[0-9]+|[0-9]{1,3}(?:[. \u00a0\u202f'][0-9]{3})+)(?:,[0-9]+)?$"


def has_two_readings(text: pl.Series, marks: str = ".,") -> pl.Series:
    return text.str.contains(_TWO_READINGS.format(marks)).fill_null(False)


def shows_decimal_comma(text: pl.DataFrame) -> bool:
    """Whether a column has a value such as 19,99, and no list such as 1,2,3."""
    if not text.width:
        return False
    with_commas = text.select(pl.all().str.contains(",", literal=True).any()).row(0)
    for column, has_commas in zip(text, with_commas, strict=True):
        if has_commas:
            values = column.alias("").str.strip_chars(f"{AROUND_NUMBERS}+-")
            numbers = values.filter(values.str.contains(r"^[0-9][0-9. \u00a0\u202f']*,[0-9., ]*$"))
            if numbers.str.contains(_COMMA_NUMBER).all() and not has_two_readings(numbers).all():
                return True
    return False
