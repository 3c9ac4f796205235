from __future__ import annotations

from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator

from airflow_dataflow_provider.engine import InvalidFlow

# Any of these makes Airflow run the task, and starting a task wipes its XComs.
_WOULD_RUN = ("on_execute_callback", "on_success_callback", "inlets", "outlets")


class SignalInbox(EmptyOperator):
    """The task to which outside systems post a run's `ExternalSignal`s.

    It succeeds without running, so what is posted stays until the inbox or the run is cleared. It needs no
    dependencies, and takes no inlets, outlets, or execute and success callbacks. It ignores those in
    `default_args`, and callbacks that a cluster policy adds.

    Example:
        >>> ExternalSignal(SignalInbox(task_id="inbox"), key="bank")
        ExternalSignal(inbox, key=bank)
    """

    is_signal_inbox = True
    # What the scheduler reads. A cluster policy may add callbacks to every task, after it is built.
    has_on_execute_callback = has_on_success_callback = False

    def __init__(self, **kwargs: Any) -> None:
        defaults = kwargs.get("default_args") or {}
        if given := [name for name in _WOULD_RUN if kwargs.get(name) and kwargs[name] is not defaults.get(name)]:
            raise InvalidFlow(f"A SignalInbox takes no {given[0]}=: it would then run, and lose what it was sent.")
        kwargs.update(dict.fromkeys(_WOULD_RUN))
        super().__init__(**kwargs)
