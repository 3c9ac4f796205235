from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_dataflow_provider.orchestration.signals.probe import Probe, Status, pause_after

_REMINDER_SECONDS = 60


class SignalTrigger(BaseTrigger):
    """Wakes its task when all signals have fired, when one no longer can, or at `until`.

    The task then looks for itself, so that values, `expect=` and users' sensors stay in the worker.

    Args:
        probes: The arguments of a `Probe` for each signal.
        since: When the wait began, in seconds from the epoch.
        until: When to wake the task whatever has happened, likewise.
    """

    def __init__(self, probes: list[dict[str, Any]], since: float, until: float) -> None:
        super().__init__()
        self.probes = probes
        self.since = since
        self.until = until

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.SignalTrigger", {"probes": self.probes, "since": self.since, "until": self.until}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        lacking = [Probe(**arguments) for arguments in self.probes]
        reminded = time.time()
        while (now := time.time()) < self.until:
            statuses = [(await sync_to_async(probe.look)()).status for probe in lacking]
            lacking = [probe for probe, status in zip(lacking, statuses, strict=True) if status is not Status.FIRED]
            if (self.probes and not lacking) or any(each.settled and each is not Status.FIRED for each in statuses):
                break
            if lacking and now - reminded >= _REMINDER_SECONDS:
                self.log.info("Still waiting for %s", ", ".join(probe.task_id for probe in lacking))
                reminded = now
            await asyncio.sleep(min(pause_after(now - self.since), self.until - now))
        yield TriggerEvent({"woken_at": now})
