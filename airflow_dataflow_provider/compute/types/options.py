"""The options for parsing values from text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_dataflow_provider.engine import InvalidFlow


@dataclass(frozen=True)
class ParseOptions:
    """What the user, or a sample of the values, says about the text. Build it from options with `of`."""

    null_values: tuple[str, ...] = ()
    date_formats: tuple[str, ...] = ()
    decimal_comma: bool | None = None
    """Unset, the mark is a point unless a sample shows a comma."""
    thousands: str | None = None
    day_first: bool | None = None
    """Unset, 13/02/2026 is read and 01/02/2026 is not."""
    point_is_doubtful: bool = False
    """Whether 1.500 may mean 1500, so that a column must show its decimal mark."""
    comma_is_usual: bool = False
    """Whether 1,5 is inferred as a number. Elsewhere it may be a list."""

    @classmethod
    def of(
        cls,
        null_values: str | Sequence[str] | None = None,
        date_format: str | Sequence[str] | None = None,
        decimal_comma: bool | None = None,
        thousands: str | None = None,
    ) -> ParseOptions:
        if thousands is not None:
            if not isinstance(thousands, str) or len(thousands) != 1 or thousands.isalnum() or thousands in "+-":
                raise InvalidFlow(f'thousands is one character, such as "," or ".", not {thousands!r}.')
            if decimal_comma is None and thousands in ",.":
                decimal_comma = thousands == "."
            if thousands == ("," if decimal_comma else "."):
                raise InvalidFlow(f"thousands={thousands!r} is the decimal mark under decimal_comma={decimal_comma}.")
        formats = _texts("date_format", date_format)
        for each in formats:
            check_date_format("date_format", each)
        return cls(_texts("null_values", null_values), formats, decimal_comma, thousands)


def check_date_format(option: str, given: str | None) -> None:
    if given is not None and "%" not in given:
        raise InvalidFlow(f'{option} takes strftime codes, such as "%d/%m/%Y", not {given!r}.')


def _texts(option: str, given: str | Sequence[str] | None) -> tuple[str, ...]:
    texts = () if given is None else tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(text, str) for text in texts):
        raise InvalidFlow(f"{option} is a text or a list of texts, not {given!r}.")
    return texts
