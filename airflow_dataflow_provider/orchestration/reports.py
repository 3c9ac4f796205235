"""What a task says of its run, in its log and its XCom."""

from __future__ import annotations

import json
from typing import Any

from airflow.sdk.log import redact

from airflow_dataflow_provider.engine import ComponentResult, FlowResult

_LONGEST_SIGNAL_VALUE = 1000


def counts_of(component: ComponentResult) -> dict[str, Any]:
    counts = {"rows_in": component.rows_in, "rows_out": component.rows_out, "rows_rejected": component.rows_rejected}
    return counts | component.changes | ({"already_published": True} if component.already_published else {})


def summary_of(result: FlowResult) -> dict[str, Any]:
    summary = {name: counts_of(each) | {"seconds": round(each.seconds, 3)} for name, each in result.items()}
    for name, each in result.items():
        if each.is_destination:
            summary[name]["rows_written"] = each.rows_written
        if each.signals:
            summary[name]["signals"] = {signal: _small(value) for signal, value in each.signals.items()}
    return summary


def progress_of(result: FlowResult) -> str:
    def describe(component: ComponentResult) -> str:
        rows = f"{max(component.rows_in, component.rows_out):,}"
        state = (component.state == "done" and component.publication) or component.state
        return rows if state == "running" else f"{rows} ({state})"

    return ", ".join(f"{name} {describe(each)}" for name, each in result.items())


def _small(value: Any) -> Any:
    try:
        text = json.dumps(value, default=str, allow_nan=False)
    except (TypeError, ValueError):
        return f"<{type(value).__name__}>"
    return redact(json.loads(text)) if len(text) <= _LONGEST_SIGNAL_VALUE else f"<{type(value).__name__}>"
