"""The `Dataflow` that users import: the engine's, with a progress bar and a drawing for notebooks."""

from __future__ import annotations

import sys

from airflow_dataflow_provider.engine import Dataflow as EngineFlow
from airflow_dataflow_provider.engine import Run

_QUIET_SECONDS = 1.0


class Dataflow(EngineFlow):
    __doc__ = EngineFlow.__doc__

    def watch(self, run: Run) -> None:
        if sys.stderr and sys.stderr.isatty() and not run.wait(_QUIET_SECONDS):
            from airflow_dataflow_provider.ui.progress import show_progress

            show_progress(run)

    def _repr_html_(self) -> str:
        from airflow_dataflow_provider.ui.notebook import draw

        return draw(self.graph())
