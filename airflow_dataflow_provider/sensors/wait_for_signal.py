from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from airflow.sdk import BaseSensorOperator, Context, conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSensorTimeout, AirflowSkipException

from airflow_dataflow_provider.engine import DataflowError, Duration, InvalidFlow, WaitTimeout, to_seconds
from airflow_dataflow_provider.orchestration.signals.base import AirflowSignal
from airflow_dataflow_provider.orchestration.signals.probe import poll_interval
from airflow_dataflow_provider.orchestration.signals.waiter import Waiter
from airflow_dataflow_provider.orchestration.templating import TemplatedSignals

_REMINDER_SECONDS = 60
_RESCHEDULE_SECONDS = 60


class WaitForSignalSensor(BaseSensorOperator):
    """Waits for Airflow's signals as a task of its own. Its XCom holds their values, by name.

    Args:
        wait_for: One of Airflow's signals, such as a `TaskSignal` or an `ApprovalSignal`, or a list of them.
        deferrable: Wait in the triggerer. Otherwise `mode` is "poke" or "reschedule", as for any sensor.
        timeout: A duration, counted from the try's first start; by default Airflow's `[sensors] default_timeout`.
        poke_interval: The time between polls. By default it starts under a second and backs off, or is a minute
            between reschedules.
        kwargs: Any sensor's. `soft_fail` skips the task where a signal times out, is refused or can no longer fire.

    Example:
        >>> WaitForSignalSensor(task_id="closed", wait_for=XComSignal("close_books"), deferrable=True).wait_for
        [XComSignal(close_books)]
    """

    template_fields: Sequence[str] = ("wait_for",)
    _resumed = False

    def __init__(
        self,
        *,
        wait_for: AirflowSignal | Sequence[AirflowSignal],
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        timeout: Duration | None = None,
        poke_interval: Duration | None = None,
        **kwargs: Any,
    ) -> None:
        durations = {"timeout": timeout, "poke_interval": poke_interval}
        kwargs.update({name: to_seconds(each) for name, each in durations.items() if each is not None})
        super().__init__(**kwargs)
        self.wait_for = TemplatedSignals(wait_for)
        self.deferrable = deferrable
        self._interval = None if poke_interval is None else self.poke_interval
        if not self.wait_for or not all(isinstance(signal, AirflowSignal) for signal in self.wait_for):
            raise InvalidFlow(
                f"{self.task_id} waits for one or more of Airflow's signals, such as TaskSignal or XComSignal. "
                "For a component, have its task emit it (emits=) and wait for that XComSignal."
            )

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        if "wait_for" in kwargs:
            kwargs["wait_for"] = TemplatedSignals(kwargs["wait_for"])
        return super().partial(**kwargs)

    def execute(self, context: Context) -> dict[str, Any]:
        waiter = Waiter(context, resumed=self._resumed)
        signals = list(self.wait_for)
        waiter.watch([(signal, self.timeout) for signal in signals], {"return_value": signals})
        try:
            self._wait(waiter)
        except InvalidFlow:  # A misspelt name is no soft failure.
            raise
        except Exception as error:
            if self.never_fail or (self.soft_fail and isinstance(error, DataflowError | AirflowFailException)):
                raise AirflowSkipException(str(error)) from error
            if isinstance(error, WaitTimeout):
                raise AirflowSensorTimeout(str(error)) from error
            raise
        return waiter.values

    def resume(self, context: Context, event: object = None) -> dict[str, Any]:
        self._resumed = True
        return self.execute(context)

    def _wait(self, waiter: Waiter) -> None:
        reminded = time.monotonic()
        if not self.deferrable and not self.reschedule:
            waiter.yield_slot()
        while not self._all_fired(waiter):
            if self.deferrable:
                from airflow_dataflow_provider.triggers.signal import SignalTrigger

                waiter.defer(SignalTrigger, self._interval)
            if self.reschedule:
                waiter.reschedule(self._delay(waiter, _RESCHEDULE_SECONDS))
            if time.monotonic() - reminded >= _REMINDER_SECONDS:
                self.log.info("Still waiting for %s", waiter.pending_names())
                reminded = time.monotonic()
            time.sleep(min(self._delay(waiter, poll_interval(waiter.seconds_waited)), waiter.seconds_left()))

    def _all_fired(self, waiter: Waiter) -> bool:
        try:
            return waiter.all_fired()
        except (DataflowError, AirflowFailException, AirflowSkipException):
            raise
        except Exception:
            if not self.silent_fail or not waiter.seconds_left():
                raise
            self.log.exception("Polling the signals failed")
            return False

    def _delay(self, waiter: Waiter, default: float) -> float:
        delay = self._interval or default
        if self.exponential_backoff:
            delay = max(delay, waiter.seconds_waited)
        return min(delay, self.max_wait.total_seconds()) if self.max_wait else delay
