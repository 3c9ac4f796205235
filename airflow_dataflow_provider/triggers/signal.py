from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_dataflow_provider.orchestration.signals.probe import Probe, poll_interval

_REMINDER_SECONDS = 60


class SignalTrigger(BaseTrigger):
    """Wakes its task when one of the signals fires or no longer can, or else at `until`.

    The task then polls for itself, and defers again if need be. So `expect=` and users' sensors run only in the
    worker, and a refusal is noticed while other signals are still to come.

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
        probes = [Probe(**arguments) for arguments in self.probes]
        reminded = time.time()
        while (now := time.time()) < self.until:
            results = [await sync_to_async(probe.poll)() for probe in probes]
            if any(result.status.is_final for result in results):
                break
            if probes and now - reminded >= _REMINDER_SECONDS:
                self.log.info("Still waiting for %s", ", ".join(probe.task_id for probe in probes))
                reminded = now
            await asyncio.sleep(min(poll_interval(now - self.since), self.until - now))
        yield TriggerEvent({"woken_at": now})
