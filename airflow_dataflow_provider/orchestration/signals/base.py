"""What Airflow's signals share."""

from __future__ import annotations

import abc
from datetime import UTC, datetime
from typing import Any, Protocol

from airflow.sdk import Context, timezone
from airflow.sdk.exceptions import AirflowFailException

from airflow_dataflow_provider.engine import DataflowError, InvalidFlow, RunContext, Signal
from airflow_dataflow_provider.orchestration.signals.probe import PollResult


def ANY(value: Any) -> bool:
    """`expect=ANY` lets every value release a wait, even `false`. It is for a signal that carries data."""
    return True


class UnknownTime(AirflowFailException):
    """A signal has no time to go by. The message holds no row and no value, so the Dataflow tab may show it."""

    @property
    def summary(self) -> str:
        return str(self)


class Poller(Protocol):
    """Tells whether a signal has fired. It lasts for one try of the waiting task."""

    def poll(self) -> PollResult: ...


class AirflowSignal(Signal):
    """A signal that only an Airflow task can see. The task's `Waiter` does the waiting."""

    poke_interval: float | None = None
    """Seconds between polls, in place of the usual back-off."""
    runs_user_code = False
    """Whether a poll may be slow or have side effects."""

    def __init__(self, expect: Any = None) -> None:
        self.expect = ANY if expect is None else expect

    @abc.abstractmethod
    def poller(self, context: Context) -> Poller:
        """Raises `InvalidFlow` if the signal names what does not exist."""

    @abc.abstractmethod
    def how_to_release(self) -> str:
        """One plain sentence, for someone who finds the task waiting."""

    def check(self, value: Any) -> None:
        """Raise unless this is a value that releases the wait."""
        if callable(self.expect):
            expected = self.expect(value)
        else:  # To Python, 0 equals False.
            expected = isinstance(value, bool) == isinstance(self.expect, bool) and value == self.expect
        if not expected:
            raise DataflowError(f"{self} fired with a value that expect= does not allow.", f"Got {value!r:.300}.")

    def wait(self, context: RunContext) -> Any:
        waiter = getattr(context.environment, "waiter", None)
        if waiter is None:
            raise InvalidFlow(f"{self} can only be seen from an Airflow task. Run the flow with DataflowOperator.")
        return waiter.wait_in_flow(self, context)

    def __repr__(self) -> str:
        return str(self)

    def _time(self, argument: str, default: datetime | None, fix: str) -> datetime:
        """The rendered time in that argument, or else the run's own. A retry cannot supply a missing one."""
        value = getattr(self, argument)
        if value is None and default is None:
            raise UnknownTime(f"{self} goes by this run's date, and it has no logical date. {fix}")
        try:
            return timezone.parse(str(default if value is None else value), strict=True).astimezone(UTC)
        except (ValueError, AttributeError):  # A duration parses, but is no time.
            raise UnknownTime(
                f"The {argument} of {self} is not a time. Give a datetime, or text such as 2024-03-01T00:00:00Z."
            ) from None
