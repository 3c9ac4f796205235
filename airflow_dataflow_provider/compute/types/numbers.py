"""Numbers from text. What does not fit exactly comes back as null."""

from __future__ import annotations

import re

import polars as pl

from airflow_dataflow_provider.compute.types.digits import FLOAT_DIGITS, MAX_DECIMAL_DIGITS, WHOLE_FLOATS
from airflow_dataflow_provider.compute.types.masks import only, or_else, retry
from airflow_dataflow_provider.compute.types.options import ParseOptions

WHOLE = r"^-?(?:0|[1-9][0-9]*)$"
# An exponent needs a point or a sign, since 1E5 is more often a code than a number.
PLAIN = (
    r"^(?:-?(?:(?:0|[1-9][0-9]*)(?:[eE][+-][0-9]+)?|(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][+-]?[0-9]+)?|inf|Infinity)|NaN)$"
)

_WIDE_FORMS = {"\u2212": "-"} | {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789.,-"}
_SPACES = " \u00a0\u202f"


def standard_form(text: pl.Series, options: ParseOptions) -> pl.Series:
    """The text with a decimal point and no thousands marks, or null where a mark is out of place."""
    if options.thousands:
        group = f"[{_SPACES}]" if options.thousands in _SPACES else re.escape(options.thousands)
        mark = "," if options.decimal_comma else r"\."
        grouped = text.str.contains(
            rf"^[+-]?[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}}(?:{mark}[0-9]*)?$"
        )
        text = text.str.replace_all(group, "").zip_with(grouped.fill_null(False), text)
    if options.decimal_comma:
        text = only(text, ~text.str.contains(".", literal=True)).str.replace(",", ".", literal=True)
    return text


def plain_sign(text: pl.Series) -> pl.Series:
    """Negative numbers as typesetters and accountants write them, such as (5) and 5-, with a hyphen in front."""
    text = text.str.replace_many(list(_WIDE_FORMS), list(_WIDE_FORMS.values()))
    return text.str.replace(r"^\(([0-9][^()]*)\)$|^([0-9][^-]*)-$", "-$1$2")


def parse_number(text: pl.Series, dtype: pl.DataType, *, inferred: bool) -> pl.Series:
    """Parse text in standard form. For an `inferred` type 007 and +1 are not numbers."""
    values = text.cast(dtype, strict=False)
    if inferred:
        values = only(values, ~_is_padded(text))
    if dtype.is_integer():
        return values if inferred else retry(values, text, lambda rest: _parse_whole(rest, dtype))
    if isinstance(dtype, pl.Decimal):
        sure = text.str.contains(rf"^[+-]?[0-9]*(?:\.[0-9]{{0,{dtype.scale}}})?$")
        return only(values, or_else(sure, keep_digits, values, text))
    size, length = values.abs(), text.str.len_bytes()
    sure = length <= FLOAT_DIGITS
    if not inferred:
        sure |= size < WHOLE_FLOATS
    sure &= ((size > 1e-300) & (size < 1e300)) | (length < len("1e999"))
    return only(values, or_else(sure, _floats_keep_digits, values, text))


def may_be_code(text: pl.Series) -> pl.Series:
    """Text that converts to a number, but that inference would not take for one: 01067, 1E5, +49, (5)."""
    text = text.alias("").str.strip_chars()
    odd = only(text, ~text.str.contains(PLAIN))
    return plain_sign(odd).cast(pl.Float64, strict=False).is_not_null()


def _is_padded(text: pl.Series) -> pl.Series:
    """Whether a number starts with a plus or a needless zero. Comparisons are far quicker than a pattern."""
    padded = (text >= "00") & (text < "0:")
    has_signs = (text < ".").any()
    return padded | (text < ",") | ((text >= "-00") & (text < "-0:")) if has_signs else padded


def _parse_whole(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Whole numbers that are written as 2.0 or 1e3."""
    values = text.cast(pl.Decimal(MAX_DECIMAL_DIGITS, 0), strict=False)
    return only(values, keep_digits(values, text)).cast(dtype, strict=False)


def _floats_keep_digits(values: pl.Series, text: pl.Series) -> pl.Series:
    """Like `keep_digits`, and quick for floats that a program wrote."""
    sure = values.cast(pl.String) == text
    if (values == 0).any():
        sure |= text.str.contains(r"^-?0\.0*$")
    return or_else(sure, keep_digits, values, text)


def keep_digits(values: pl.Series, text: pl.Series) -> pl.Series:
    """Whether each value, when printed, has the digits of its text."""
    return _significant(text) == _significant(values.cast(pl.String))


def _significant(text: pl.Series) -> pl.Series:
    return text.str.replace_all(r"[eE].*|[^0-9]", "").str.strip_chars("0")
