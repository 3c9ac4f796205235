from __future__ import annotations

from collections.abc import Iterable

import sqlalchemy as sa

from airflow_dataflow_provider.connectors.sql.modes.base import Mode, Statement, Unfit
from airflow_dataflow_provider.connectors.sql.staging import RECORD, Stage


class Update(Mode):
    """Changes the rows that have the keys."""

    inserts = False
    takes_last_row = True

    def unfit_rows(self, stage: Stage, repeats: bool) -> Iterable[Unfit]:
        yield sa.select(stage.core.c[RECORD]).where(~self.is_stored(stage.core)), "No row has this key."

    def statements(self, rows: sa.FromClause) -> Iterable[Statement]:
        return self.update(rows)
