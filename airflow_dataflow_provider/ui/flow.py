"""The `Dataflow` that users import: the engine's, with a progress bar, a preview and a drawing for notebooks."""

from __future__ import annotations

import sys

from airflow_dataflow_provider.engine import Dataflow as EngineFlow
from airflow_dataflow_provider.engine import Run
from airflow_dataflow_provider.ui.preview import Preview, preview

_QUIET_SECONDS = 1.0


class Dataflow(EngineFlow):
    __doc__ = EngineFlow.__doc__

    def preview(self, rows: int = 10) -> Preview:
        """The first rows at each linked output, by component. No destination is opened, and nothing is waited for.

        Args:
            rows: How many to show at each. It reads on until each output on the main path has as many, or has ended.
        """
        return preview(self, rows)

    def watch(self, run: Run) -> None:
        if sys.stderr and sys.stderr.isatty() and not run.wait(_QUIET_SECONDS):
            from airflow_dataflow_provider.ui.progress import show_progress

            show_progress(run)

    def _repr_html_(self) -> str:
        from airflow_dataflow_provider.ui.notebook import draw

        return draw(self.graph())
