from __future__ import annotations

from collections.abc import Sequence

import polars as pl


def numbered(batch: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """These columns as "0", "1", ...: names that no query reads as a pattern, and that clash with none added."""
    return pl.DataFrame([batch.get_column(name).alias(str(place)) for place, name in enumerate(names)])
