from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import Context

from airflow_dataflow_provider.engine import InvalidFlow
from airflow_dataflow_provider.orchestration.signals.from_task import SignalFromTask
from airflow_dataflow_provider.orchestration.signals.probe import PollResult, Status, map_index_in
from airflow_dataflow_provider.orchestration.signals.rejections import (
    RejectionProbe,
    chosen_options,
    operator_class,
    responder,
)


@dataclass
class _ApprovalProbe(RejectionProbe):
    approve_label: str = ApprovalOperator.APPROVE

    def _read(self) -> PollResult:
        result = super()._read()
        if not result.status.is_final:  # An answer may take days, so no waiter should hold a worker for it.
            return PollResult(Status.UNSTARTED)
        if result.status is not Status.FIRED:
            return result
        values = {}
        for name in self.instances:
            if self.task_id not in (name, name.rpartition("_")[0]):
                return PollResult(Status.UNKNOWN, reason=f"{self.task_id} is a task group, not an ApprovalOperator")
            answer = self.read_xcom(self.task_id, map_index_in(name, self.task_id), "return_value")
            if chosen_options(answer) != [self.approve_label]:
                return PollResult(Status.FAILED, reason=f"{name} ended without the answer {self.approve_label}")
            values[name] = {
                "approved_by": responder(answer),
                "approved_at": answer["responded_at"].isoformat(),
                "params": answer["params_input"],
            }
        return PollResult(Status.FIRED, self.one_or_list(values))


class ApprovalSignal(SignalFromTask):
    """Fires when a person presses Approve on Airflow's `ApprovalOperator`. Reject skips the waiting task.

    Its value has `approved_by`, `approved_at`, and the form's `params`.

    Args:
        approval_task: The `ApprovalOperator`, or its id.
        dag_id: Another DAG. By default the wait is for its run with this run's logical date.
        run_id: Another run, by its id; it may be a template or an XComArg.
        logical_date: Another run, by its logical date; a datetime, a template or an XComArg.
        map_index: One instance of a mapped task. Without it, all must be approved, and the value is a list.

    Example:
        >>> from airflow.providers.standard.operators.hitl import ApprovalOperator
        >>> ApprovalSignal(ApprovalOperator(task_id="approve", subject="Pay today's invoices?"))
        ApprovalSignal(approve)
    """

    probe_class = _ApprovalProbe

    def __init__(
        self,
        approval_task: Any,
        *,
        dag_id: str | None = None,
        run_id: Any = None,
        logical_date: Any = None,
        map_index: int | str | None = None,
    ) -> None:
        super().__init__(
            approval_task, None, dag_id=dag_id, run_id=run_id, logical_date=logical_date, map_index=map_index
        )

    def poller(self, context: Context) -> RejectionProbe:
        probe: Any = super().poller(context)
        if probe.dag_id == context["ti"].dag_id:
            cls = operator_class(context["dag"].task_dict.get(probe.task_id))
            if not issubclass(cls, ApprovalOperator):
                raise InvalidFlow(
                    f"{self} needs an ApprovalOperator, and {probe.task_id} is not one. "
                    "For another task or a group, wait for a TaskSignal."
                )
            probe.approve_label = cls.APPROVE
        return probe

    def how_to_release(self) -> str:
        return f"Press Approve under Required Actions on the task {self._where()}."
