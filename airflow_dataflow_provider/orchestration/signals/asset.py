from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from airflow.sdk import Asset, Context

from airflow_dataflow_provider.engine import Duration, InvalidFlow, to_seconds
from airflow_dataflow_provider.orchestration.airflow_internals import AssetRef, asset_events
from airflow_dataflow_provider.orchestration.signals.base import AirflowSignal
from airflow_dataflow_provider.orchestration.signals.probe import PollResult, Status
from airflow_dataflow_provider.ui.masking import masked


class AssetSignal(AirflowSignal):
    """Fires when an asset has an event at or after a given time.

    Its value is the first such event: its `timestamp`, `extra`, `source_dag_id`, `source_run_id` and `source_task_id`.

    Args:
        asset: An `Asset`, an `Asset.ref()`, or an asset's name.
        after: A datetime, a template or an XComArg. By default, the start of the run's data interval.
        poke_interval: The time between polls, in place of the usual back-off.

    Example:
        >>> from airflow.sdk import Asset
        >>> AssetSignal(Asset("rates"), after="{{ data_interval_end }}")
        AssetSignal(rates, after={{ data_interval_end }})
    """

    template_fields: Sequence[str] = ("after",)

    def __init__(self, asset: Any, *, after: Any = None, poke_interval: Duration | None = None) -> None:
        super().__init__()
        if not asset or not isinstance(asset, str | Asset | AssetRef):
            raise InvalidFlow(f"AssetSignal needs an Asset, an Asset.ref() or an asset's name, not {asset!r:.100}.")
        self.asset: Any = asset if isinstance(asset, AssetRef) else Asset.ref(name=getattr(asset, "name", str(asset)))
        self.after = after
        self.poke_interval = None if poke_interval is None else to_seconds(poke_interval)
        self._name = masked(getattr(self.asset, "name", "") or getattr(self.asset, "uri", ""))
        self._has_after = after is not None

    def poller(self, context: Context) -> _AssetPoller:
        if self._has_after and self.after is None:
            raise InvalidFlow(f"The after of {self} was rendered empty. Check the XCom or template that gives it.")
        fix = 'Trigger it with one, or give the signal after=, such as "{{ dag_run.run_after }}".'
        after = self._time("after", context["dag_run"].data_interval_start, fix)
        events = asset_events(self.asset)
        if events is None:
            raise InvalidFlow(
                f"{self} names an asset that Airflow does not have. Check its name, or declare it in a task's "
                "outlets= or inlets=."
            )
        return _AssetPoller(events, after)

    def how_to_release(self) -> str:
        after = self.after or "the start of this run's data interval"
        return f"Update the asset {self._name}, by a task or with Create Asset Event, at or after {after}."

    def __str__(self) -> str:
        return f"AssetSignal({self._name}{'' if self.after is None else f', after={self.after}'})"


class _AssetPoller(NamedTuple):
    events: Any
    after: datetime

    def poll(self) -> PollResult:
        for event in self.events.after(self.after).limit(1):
            sources = {name: getattr(event, name) for name in ("source_dag_id", "source_run_id", "source_task_id")}
            return PollResult(Status.FIRED, {"timestamp": event.timestamp.isoformat(), "extra": event.extra, **sources})
        return PollResult(Status.UNSTARTED)  # The task that updates it may need the waiter's slot.
