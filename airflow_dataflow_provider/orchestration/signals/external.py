from __future__ import annotations

from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException

from airflow_dataflow_provider.engine import DataflowError, InvalidFlow
from airflow_dataflow_provider.orchestration.signals.base import ANY
from airflow_dataflow_provider.orchestration.signals.from_task import SignalFromTask
from airflow_dataflow_provider.orchestration.signals.rejections import RejectionProbe
from airflow_dataflow_provider.orchestration.signals.sending import DEFAULT_KEY


class ExternalSignal(SignalFromTask):
    """Fires when an outside system has posted `true` to this run's `SignalInbox`.

    Any other value is a refusal. It fails the task with no retry, since a retry would read the same one.

    Args:
        inbox: The `SignalInbox` task, or its id.
        key: The XCom's key. One inbox takes any number of keys.
        expect: The value that releases the wait, or a function that tests it. `ANY` is for a signal that carries data.

    Example:
        >>> ExternalSignal("inbox", key="bank")
        ExternalSignal(inbox, key=bank)
    """

    def __init__(self, inbox: Any, key: str = DEFAULT_KEY, *, expect: Any = True) -> None:
        super().__init__(inbox, key, expect=True if expect is None else expect)

    def poller(self, context: Context) -> RejectionProbe:
        probe = super().poller(context)
        if not getattr(context["dag"].get_task(probe.task_id), "is_signal_inbox", False):
            raise InvalidFlow(
                f"{self} needs a SignalInbox, and {probe.task_id} is not one: Airflow wipes a task's XComs when it "
                "starts. Add SignalInbox(task_id=...) to the DAG, or wait for an XComSignal."
            )
        probe.is_inbox = True
        return probe

    def how_to_release(self) -> str:
        value = "true" if self.expect is True else "any value" if self.expect is ANY else "the expected value"
        return f"Post {value} as the XCom {self.key!r} of the task {self.task_id} in this run."

    def check(self, value: Any) -> None:
        try:
            super().check(value)
        except DataflowError as error:
            rule = (
                "only true releases it (expect= changes that)" if self.expect is True else "expect= does not allow it"
            )
            raise AirflowFailException(
                f"{self} was refused: {rule}. {error.detail} "
                f"To take another answer, clear {self.task_id} and this task."
            ) from None
