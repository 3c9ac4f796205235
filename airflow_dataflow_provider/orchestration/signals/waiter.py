"""One try's waiting for Airflow's signals: before a flow starts, while it runs, and in a sensor."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple, NoReturn

from airflow.sdk import Context, conf
from airflow.sdk.exceptions import AirflowRescheduleException, AirflowSkipException, TaskDeferred

from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, RunContext, WaitTimeout, unique_names
from airflow_dataflow_provider.orchestration import airflow_internals
from airflow_dataflow_provider.orchestration.signals.base import AirflowSignal, Poller
from airflow_dataflow_provider.orchestration.signals.probe import Probe, Status, poll_interval
from airflow_dataflow_provider.orchestration.signals.wait_graph import Signals, WaitGraph

_STATE_KEY = "dataflow_signals"
_QUEUED_GRACE_SECONDS = 3.0
_SHORTEST_RETURN_SECONDS = 2.0

State = Literal["waiting", "fired", "refused", "skipped", "failed", "timed out"]
_STATES: dict[Status, State] = {
    Status.FIRED: "fired",
    Status.REJECTED: "refused",
    Status.REFUSED: "refused",
    Status.SKIPPED: "skipped",
    Status.FAILED: "failed",
    Status.UNKNOWN: "failed",
}


class SignalState(NamedTuple):
    """Where one signal stands. It holds no signal's value."""

    name: str
    status: State
    deadline: float
    """When its wait times out, in seconds from the epoch."""
    how_to_release: str
    reason: str
    """Why it will not fire, if that is known."""


@dataclass
class _Wait:
    key: str
    signal: AirflowSignal
    poller: Poller
    timeout: float
    status: Status = Status.PENDING
    value: Any = None
    reason: str = ""
    next_poll: float = 0
    polling: threading.Lock = field(default_factory=threading.Lock)
    """Two components may share a sensor, and a later poke must not undo the one that succeeded."""

    @property
    def has_fired_for_good(self) -> bool:
        """What a task has said is taken back when that task is cleared, so it has to be asked again."""
        return self.status is Status.FIRED and not isinstance(self.poller, Probe)


class Waiter:
    """Keeps the time of the try's first start, and what has fired for good, across reschedules and deferrals.

    Most of its methods call Airflow, so a flow's task uses them on the thread for that.
    """

    def __init__(self, context: Context, *, resumed: bool) -> None:
        self._context = context
        self._ti: Any = context["ti"]
        self._log = self._ti.task.log
        self._waits: dict[AirflowSignal, _Wait] = {}
        self.is_first_start = not resumed and not context.get("task_reschedule_count")
        saved: Any = None if self.is_first_start else context["task_state_store"].get(_STATE_KEY)
        if not saved or saved["try"] != str(self._ti.id):
            saved = {"since": time.time(), "fired": {}}
        self._since: float = saved["since"]
        self._fired_before: dict[str, Any] = saved["fired"]
        self.default_timeout = conf.getfloat("sensors", "default_timeout")

    @property
    def seconds_waited(self) -> float:
        return time.time() - self._since

    @property
    def values(self) -> dict[str, Any]:
        return {name: wait.value for name, wait in self._by_name().items()}

    def states(self) -> list[SignalState]:
        """Each signal as of its last poll. This does not call Airflow, so any thread may ask."""
        return [
            SignalState(
                name,
                _STATES.get(wait.status, "waiting" if self.seconds_waited < wait.timeout else "timed out"),
                self._since + wait.timeout,
                wait.signal.how_to_release(),
                wait.reason,
            )
            for name, wait in self._by_name().items()
        ]

    def watch(self, waits: Iterable[tuple[AirflowSignal, float | None]], signals: Signals) -> None:
        """Take on these signals, each with its timeout, and refuse any that could never fire."""
        from airflow.sdk.serde import deserialize

        for index, (signal, timeout) in enumerate(waits):
            seconds = self.default_timeout if timeout is None else timeout
            if signal not in self._waits:
                self._waits[signal] = _Wait(f"{index} {signal}", signal, signal.poller(self._context), seconds)
            wait = self._waits[signal]
            wait.timeout = min(wait.timeout, seconds)
            if wait.key in self._fired_before:
                wait.status, wait.value = Status.FIRED, deserialize(self._fired_before[wait.key])
        self._graph = WaitGraph(self._context, signals)
        self._graph.refuse_cycles()

    def all_fired(self) -> bool:
        """Poll each signal once."""
        fired = [self._poll(wait) for wait in self._waits.values()]
        return all(fired)

    def yield_slot(self) -> None:
        """Reschedule if a signaller has not started, since this task may hold the slot that it needs."""
        give_up = time.monotonic() + _QUEUED_GRACE_SECONDS
        while True:
            unstarted = [
                wait
                for wait in self._pending()
                if not wait.signal.runs_user_code
                and not self._poll(wait)
                and wait.status is not Status.PENDING
                and not self._must_run_together(wait.poller)
            ]
            if not unstarted:
                return
            if any(wait.status is Status.UNSTARTED for wait in unstarted) or time.monotonic() > give_up:
                self._log.info("Giving up the slot while waiting for %s", _names(unstarted))
                self.reschedule(min(wait.signal.poke_interval or self._reschedule_delay() for wait in unstarted))
            time.sleep(poll_interval(0))

    def reschedule(self, seconds: float) -> NoReturn:
        if not self.seconds_left():
            self.all_fired()  # A last poll, which raises the timeout.
        self._save()
        seconds = max(min(seconds, self.seconds_left()), airflow_internals.shortest_reschedule())
        raise AirflowRescheduleException(datetime.now(UTC) + timedelta(seconds=seconds))

    def defer(self, trigger_class: Callable[..., Any], poke_interval: float | None = None) -> NoReturn:
        """Leave until a task signals, or a sensor or an asset is due: the triggerer cannot poll those two."""
        if airflow_internals.is_dag_test():
            self.yield_slot()
        pending = self._pending()
        probes = [wait.poller.arguments() for wait in pending if isinstance(wait.poller, Probe)]
        delays = [
            wait.signal.poke_interval or poke_interval or self._reschedule_delay()
            for wait in pending
            if not isinstance(wait.poller, Probe)
        ]
        self._log.info("Waiting without a worker for %s", self.pending_names())
        self._save()
        trigger = trigger_class(probes, since=self._since, until=time.time() + min([self.seconds_left(), *delays]))
        raise TaskDeferred(trigger=trigger, method_name="resume")

    def wait_in_flow(self, signal: AirflowSignal, context: RunContext) -> Any:
        """Called on a thread of the run. A signal that can be withdrawn is watched until the others have fired too."""
        wait, started = self._waits[signal], time.monotonic()
        others = [other for each, other in self._waits.items() if each is not signal and each in context.step.awaited]

        def poll() -> bool:
            with wait.polling:
                if not self._poll(wait):
                    return False
            return wait.has_fired_for_good or (
                all(other.status is Status.FIRED for other in others) and all(map(self._poll, others))
            )

        # A slow poke must not hold up every other call to Airflow.
        on_this_thread = signal.runs_user_code and not airflow_internals.is_dag_test()
        while not (poll() if on_this_thread else context.call(poll)):
            delay = signal.poke_interval or poll_interval(time.monotonic() - started)
            context.sleep(delay if wait.status is Status.FIRED else min(delay, wait.timeout - self.seconds_waited))
        return wait.value

    def seconds_left(self) -> float:
        return max(0, min((wait.timeout for wait in self._pending()), default=0) - self.seconds_waited)

    def pending_names(self) -> str:
        return _names(self._pending())

    def _poll(self, wait: _Wait) -> bool:
        signal = wait.signal
        if wait.has_fired_for_good:
            return True
        if time.monotonic() < wait.next_poll and self.seconds_waited < wait.timeout:
            return False
        wait.next_poll = time.monotonic() + (signal.poke_interval or 0)
        status, value, reason = wait.poller.poll()
        if status is Status.FIRED:
            try:
                signal.check(value)
            except Exception:
                wait.status, wait.reason = Status.REFUSED, "its value is not one that releases the wait"
                raise
        if (status is Status.FIRED) != (wait.status is Status.FIRED):
            self._log.info("%s has %s", signal, "fired" if status is Status.FIRED else "been withdrawn")
        wait.status, wait.value, wait.reason = status, value, reason
        match status:
            case Status.SKIPPED | Status.REJECTED:
                self._log.info("%s will not fire: %s", signal, reason)
                raise AirflowSkipException(f"{signal} will not fire: {reason}.")
            case Status.FAILED:
                raise DataflowError(f"{signal} can no longer fire: {reason}. Fix that task and clear both.")
            case Status.UNKNOWN:
                raise InvalidFlow(f"{signal} can never fire: {reason}.")
            case _ if not status.is_final and self.seconds_waited >= wait.timeout:
                raise WaitTimeout(
                    f"The wait for {signal} timed out after {wait.timeout:g} s. "
                    "Check that it fires, or raise the timeout."
                )
        return status is Status.FIRED

    def _by_name(self) -> dict[str, _Wait]:
        waits = list(self._waits.values())
        return dict(zip(unique_names(str(wait.signal) for wait in waits), waits, strict=True))

    def _pending(self) -> list[_Wait]:
        return [wait for wait in self._waits.values() if wait.status is not Status.FIRED]

    def _reschedule_delay(self) -> float:
        """Longer than the poll interval, since each return starts a process."""
        return min(max(self.seconds_waited / 10, _SHORTEST_RETURN_SECONDS), 60)

    def _must_run_together(self, poller: Poller) -> bool:
        if not isinstance(poller, Probe) or (poller.dag_id, poller.run_id) != (self._ti.dag_id, self._ti.run_id):
            return False
        together = self._graph.waits_for_me(poller.task_id)
        if together and airflow_internals.is_dag_test():
            raise InvalidFlow(
                f"{self._ti.task_id} and {poller.task_id} signal each other, so they must run side by side, "
                "and dag.test() runs one task at a time. Run the DAG on a scheduler."
            )
        return together

    def _save(self) -> None:
        from airflow.sdk.serde import serialize

        fired = {each.key: serialize(each.value) for each in self._waits.values() if each.has_fired_for_good}
        state: Any = {"try": str(self._ti.id), "since": self._since, "fired": fired}
        self._context["task_state_store"].set(_STATE_KEY, state)


def _names(waits: list[_Wait]) -> str:
    return ", ".join(str(wait.signal) for wait in waits)
