from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import AirflowFailException

from airflow_dataflow_provider.engine import DataflowError, InvalidFlow
from airflow_dataflow_provider.orchestration.signals.base import SignalFromTask
from airflow_dataflow_provider.orchestration.signals.probe import Probe
from airflow_dataflow_provider.orchestration.signals.sending import DEFAULT_KEY

if TYPE_CHECKING:
    from airflow.sdk import Context

_REFUSAL = re.compile(
    r"false|no?|not[ _-](ok|approved)|no[ _-]go|stop(ped)?|error|den(y|ied)|fail(ed|ure)?|cancel(l?ed)?"
    r"|(reject|abort)(ed)?|(refus|declin|disapprov)ed?"
)
_VERDICT = re.compile(r"(is_?)?(approv(ed?|al)|accepted|ok|success|status|state|result|decision|answer)")


class ExternalSignal(SignalFromTask):
    """Fires when an outside system has posted an XCom to this run's `SignalInbox`, and gives its value.

    A value that is not accepted fails the task with no retry, since a retry would read the same one.

    Args:
        inbox: The `SignalInbox` task, or its id.
        key: The XCom's key. One inbox takes any number of keys.
        expect: A value, or a function of the value. By default anything is accepted but a refusal, such as `false`,
            "no" or `{"status": "rejected"}`. Give `True`, and nothing else releases the wait.

    Example:
        >>> ExternalSignal("approvals", key="finance")
        ExternalSignal(approvals, key=finance)
    """

    def __init__(self, inbox: Any, key: str = DEFAULT_KEY, *, expect: Any = None) -> None:
        super().__init__(inbox, key, expect=expect)

    def lookout(self, context: Context) -> Probe:
        probe = super().lookout(context)
        if not getattr(context["dag"].get_task(probe.task_id), "is_signal_inbox", False):
            raise InvalidFlow(
                f"{self} needs a SignalInbox, and {probe.task_id} is not one: Airflow wipes a task's XComs when it "
                "starts. Add SignalInbox(task_id=...) to the DAG, or wait for an XComSignal."
            )
        probe.is_inbox = True
        return probe

    def check(self, value: Any) -> None:
        fix = f"To take another answer, clear {self.task_id} and this task."
        if (self.expect is None or self.expect is True) and _is_refusal(value):
            raise AirflowFailException(f"{self} was refused. {fix}")
        try:
            super().check(value)
        except DataflowError as error:
            raise AirflowFailException(f"{error} {fix}") from None


def _is_refusal(value: Any) -> bool:
    """Not 0, which is also a count, and the exit code of a success."""
    if isinstance(value, dict):
        return any(
            (_VERDICT.fullmatch(str(key).lower()) and _is_refusal(item)) or (item is True and _is_refusal(key))
            for key, item in value.items()
        )
    return bool(_REFUSAL.fullmatch(str(value).strip(" \t\r\n.!\"'").lower()))
