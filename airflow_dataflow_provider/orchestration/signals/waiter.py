"""One try's waiting for Airflow's signals: before a flow starts, while it runs, and in a sensor."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk import conf
from airflow.sdk.exceptions import AirflowRescheduleException, AirflowSkipException, TaskDeferred

from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, RunContext, WaitTimeout, told_apart
from airflow_dataflow_provider.orchestration.signals.base import AirflowSignal, Lookout
from airflow_dataflow_provider.orchestration.signals.plans import Plans, Signals
from airflow_dataflow_provider.orchestration.signals.probe import Probe, Status, pause_after

if TYPE_CHECKING:
    from airflow.sdk import Context

_MEMORY_KEY = "dataflow_signals"
_QUEUED_GRACE_SECONDS = 3.0
_SHORTEST_ABSENCE_SECONDS = 2.0


@dataclass
class _Watch:
    key: str
    signal: AirflowSignal
    lookout: Lookout
    timeout: float
    status: Status = Status.PENDING
    value: Any = None
    due: float = 0
    looking: threading.Lock = field(default_factory=threading.Lock)
    """Two waits may share a sensor, and a later poke must not undo the one that succeeded."""


class Waiter:
    """Keeps the time of the try's first start, and what has fired, across reschedules and deferrals.

    Its methods call Airflow, so a flow's task uses them on the thread for that.
    """

    def __init__(self, context: Context, *, resumed: bool) -> None:
        self._context = context
        self._ti: Any = context["ti"]
        self._log = self._ti.task.log
        self._watches: dict[AirflowSignal, _Watch] = {}
        self.is_first_start = not resumed and not context.get("task_reschedule_count")
        memory: Any = None if self.is_first_start else context["task_state_store"].get(_MEMORY_KEY)
        if not memory or memory["try"] != str(self._ti.id):
            memory = {"since": time.time(), "fired": {}}
        self._since: float = memory["since"]
        self._fired_before: dict[str, Any] = memory["fired"]
        self.default_timeout = conf.getfloat("sensors", "default_timeout")

    @property
    def seconds_waited(self) -> float:
        return time.time() - self._since

    @property
    def values(self) -> dict[str, Any]:
        names = told_apart(map(str, self._watches))
        return {name: watch.value for name, watch in zip(names, self._watches.values(), strict=True)}

    def watch(self, waits: Iterable[tuple[AirflowSignal, float | None]], signals: Signals) -> None:
        """Take on these signals, each with its timeout, and refuse any that could never fire."""
        from airflow.sdk.serde import deserialize

        for place, (signal, timeout) in enumerate(waits):
            seconds = self.default_timeout if timeout is None else timeout
            watch = self._watches.setdefault(
                signal, _Watch(f"{place} {signal}", signal, signal.lookout(self._context), seconds)
            )
            watch.timeout = min(watch.timeout, seconds)
            if watch.key in self._fired_before:
                watch.status, watch.value = Status.FIRED, deserialize(self._fired_before[watch.key])
        self._plans = Plans(self._context, signals)
        self._plans.refuse_cycles()
        for probe in self._probes():
            if probe.dag_id != self._ti.dag_id and not probe.dag_exists():
                raise InvalidFlow(f"A signal names the DAG {probe.dag_id!r}, which Airflow does not have.")

    def all_fired(self) -> bool:
        """Look at each signal once."""
        fired = [self._look(watch) for watch in self._watches.values()]
        return all(fired)

    def make_way(self) -> None:
        """Reschedule if a signaller has not started, since this task may hold the slot that it needs."""
        patience = time.monotonic() + _QUEUED_GRACE_SECONDS
        while True:
            unstarted = [
                watch
                for watch in self._lacking()
                if isinstance(watch.lookout, Probe)
                and not self._look(watch)
                and watch.status is not Status.PENDING
                and not self._must_run_together(watch.lookout)
            ]
            if not unstarted:
                return
            if any(watch.status is Status.UNSTARTED for watch in unstarted) or time.monotonic() > patience:
                self._log.info("Giving up the slot until these have started: %s", _names(unstarted))
                self.reschedule(self._absence())
            time.sleep(pause_after(0))

    def reschedule(self, seconds: float) -> NoReturn:
        if not self.seconds_left():
            self.all_fired()  # A last look, which raises the timeout.
        self._remember()
        raise AirflowRescheduleException(datetime.now(UTC) + timedelta(seconds=min(seconds, self.seconds_left())))

    def defer(self, poke_interval: float | None = None) -> NoReturn:
        """Leave until something happens, or a sensor is due: those are users' code, and stay out of the triggerer."""
        from airflow_dataflow_provider.triggers.signal import SignalTrigger

        if _runs_one_task_at_a_time():
            self.make_way()
        pauses = [
            watch.signal.poke_interval or poke_interval or self._absence()
            for watch in self._lacking()
            if not isinstance(watch.lookout, Probe)
        ]
        self._log.info("Waiting without a worker for %s", self.lacking())
        self._remember()
        probes = [probe.arguments() for probe in self._probes()]
        trigger = SignalTrigger(probes, since=self._since, until=time.time() + min([self.seconds_left(), *pauses]))
        raise TaskDeferred(trigger=trigger, method_name="resume")

    def wait_in_flow(self, signal: AirflowSignal, context: RunContext) -> Any:
        """Called on a thread of the run."""
        watch, started = self._watches[signal], time.monotonic()

        def look() -> bool:
            with watch.looking:
                return self._look(watch)

        # A slow poke must not hold up every other call to Airflow.
        apart = not isinstance(watch.lookout, Probe) and not _runs_one_task_at_a_time()
        while not (look() if apart else context.call(look)):
            pause = signal.poke_interval or pause_after(time.monotonic() - started)
            context.sleep(min(pause, watch.timeout - self.seconds_waited))
        return watch.value

    def seconds_left(self) -> float:
        return max(0, min((watch.timeout for watch in self._lacking()), default=0) - self.seconds_waited)

    def lacking(self) -> str:
        return _names(self._lacking())

    def _look(self, watch: _Watch) -> bool:
        if watch.status is Status.FIRED:
            return True
        if time.monotonic() < watch.due and self.seconds_waited < watch.timeout:
            return False
        watch.due = time.monotonic() + (watch.signal.poke_interval or 0)
        status, value, reason = watch.lookout.look()
        match status:
            case Status.FIRED:
                watch.signal.check(value)
                self._log.info("%s has fired", watch.signal)
            case Status.SKIPPED:
                raise AirflowSkipException(f"{watch.signal} will not fire: {reason}.")
            case Status.LOST:
                raise DataflowError(f"{watch.signal} can no longer fire: {reason}. Fix that task and clear both.")
            case Status.UNKNOWN:
                raise InvalidFlow(f"{watch.signal} can never fire: {reason}.")
            case _ if self.seconds_waited >= watch.timeout:
                raise WaitTimeout(
                    f"The wait for {watch.signal} timed out after {watch.timeout:g} s. "
                    "Check that it fires, or raise the timeout."
                )
        watch.status, watch.value = status, value
        return status is Status.FIRED

    def _lacking(self) -> list[_Watch]:
        return [watch for watch in self._watches.values() if watch.status is not Status.FIRED]

    def _probes(self) -> list[Probe]:
        return [watch.lookout for watch in self._lacking() if isinstance(watch.lookout, Probe)]

    def _absence(self) -> float:
        """Each return costs a process, so it comes less often than a look from a running flow."""
        return min(max(self.seconds_waited / 10, _SHORTEST_ABSENCE_SECONDS), 60)

    def _must_run_together(self, probe: Probe) -> bool:
        if (probe.dag_id, probe.run_id) != (self._ti.dag_id, self._ti.run_id):
            return False
        together = self._plans.waits_for_me(probe.task_id)
        if together and _runs_one_task_at_a_time():
            raise InvalidFlow(
                f"{self._ti.task_id} and {probe.task_id} signal each other, so they must run side by side, "
                "and dag.test() runs one task at a time. Run the DAG on a scheduler."
            )
        return together

    def _remember(self) -> None:
        from airflow.sdk.serde import serialize

        fired = {each.key: serialize(each.value) for each in self._watches.values() if each.status is Status.FIRED}
        memory: Any = {"try": str(self._ti.id), "since": self._since, "fired": fired}
        self._context["task_state_store"].set(_MEMORY_KEY, memory)


def _runs_one_task_at_a_time() -> bool:
    """Whether this is `dag.test()`, where no other task runs meanwhile and calls to Airflow are not thread-safe."""
    from airflow.sdk.execution_time import comms, task_runner

    return not isinstance(getattr(task_runner, "SUPERVISOR_COMMS", None), comms.CommsDecoder)


def _names(watches: list[_Watch]) -> str:
    return ", ".join(str(watch.signal) for watch in watches)
