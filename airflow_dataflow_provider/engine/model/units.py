"""Sizes and durations as people write them."""

from __future__ import annotations

import math
import re
from datetime import timedelta

from airflow_dataflow_provider.engine.model.errors import InvalidFlow

Duration = timedelta | str | int | float

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_NUMBER = r"\d+(?:\.\d+)?"
_DURATION_PART = re.compile(rf"({_NUMBER})\s*(ms|[wdhms])\s*")


def to_seconds(duration: Duration, *, bare_unit: str = "s") -> float:
    """Read a `timedelta`, text such as "1h 30m", or a bare number of `bare_unit`."""
    seconds = math.nan
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        text = duration.strip().lower()
        if re.fullmatch(_NUMBER, text):
            text += bare_unit
        if text and not _DURATION_PART.sub("", text):
            seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration * _SECONDS[bare_unit]
    if not 0 <= seconds < math.inf:
        raise InvalidFlow(
            'A duration is a timedelta, a number or text such as "1h 30m" (units: w d h m s ms), and is not negative.',
            f"Got {duration!r}.",
        )
    return seconds


def to_bytes(size: str | int) -> int:
    """Read a number of bytes, or text such as "500MB"."""
    match = re.fullmatch(rf"\s*({_NUMBER})\s*([a-z]*)\s*", str(size).lower())
    count = int(float(match[1]) * _BYTES.get(match[2] or "b", 0)) if match else 0
    if count <= 0:
        raise InvalidFlow(f'{size!r} is not a size. Give a positive number of bytes, or text such as "500MB".')
    return count


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
