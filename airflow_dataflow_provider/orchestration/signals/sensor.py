from __future__ import annotations

import copy
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from airflow.sdk import DAG, BaseSensorOperator, Context

from airflow_dataflow_provider.engine import InvalidFlow, to_seconds
from airflow_dataflow_provider.orchestration.signals.base import AirflowSignal
from airflow_dataflow_provider.orchestration.signals.probe import PollResult, Status
from airflow_dataflow_provider.ui.masking import masked

# A sensor acts on these in `execute`, which is never called.
_TASK_ARGUMENTS = ("timeout", "mode", "deferrable", "soft_fail", "silent_fail", "never_fail", "exponential_backoff")


class SensorSignal(AirflowSignal):
    """Fires when the poke of an Airflow sensor succeeds. Its value is the poke's `xcom_value`, or else `True`.

    Args:
        sensor: The sensor's class. An instance would become a task of the DAG.
        expect: A value, or a function of the value. Anything else fails the wait.
        arguments: The sensor's own, which are templated. `poke_interval` replaces the usual back-off.

    Example:
        >>> from airflow.providers.standard.sensors.filesystem import FileSensor
        >>> SensorSignal(FileSensor, filepath="/in/{{ ds }}/_SUCCESS")
        FileSensor(filepath=/in/{{ ds }}/_SUCCESS)
    """

    template_fields: Sequence[str] = ("arguments",)
    runs_user_code = True

    def __init__(self, sensor: type[BaseSensorOperator], /, *, expect: Any = None, **arguments: Any) -> None:
        super().__init__(expect)
        if not (isinstance(sensor, type) and issubclass(sensor, BaseSensorOperator)):
            raise InvalidFlow(
                "SensorSignal takes a sensor's class and arguments: SensorSignal(FileSensor, filepath=…)."
            )
        if sensor.poke is BaseSensorOperator.poke:
            raise InvalidFlow(f"{sensor.__name__} has no poke(). Make it a task, and wait for a TaskSignal.")
        if ignored := [name for name in _TASK_ARGUMENTS if name in arguments]:
            raise InvalidFlow(
                f"SensorSignal only pokes {sensor.__name__}, so {ignored[0]}= would do nothing. Give the wait a "
                "timeout, or the operator deferrable=True, or make the sensor a task and wait for a TaskSignal."
            )
        self.sensor = sensor
        self.arguments = arguments
        self.template_ext = sensor.template_ext
        if "poke_interval" in arguments:
            self.poke_interval = to_seconds(arguments.pop("poke_interval"))
        # The name is logged and stored, so it is fixed before templates can bring secrets into it.
        texts = {name: getattr(value, "__name__", value) for name, value in arguments.items()}
        shown = [f"{name}={masked(text, name):.80}" for name, text in texts.items() if isinstance(text, str)]
        self._name = f"{sensor.__name__}({', '.join(shown)})"

    def poller(self, context: Context) -> _SensorPoller:
        # Some sensors read their DAG's time zone, and none may join the real one.
        real = context["dag"]
        dag = DAG(real.dag_id, start_date=datetime(2000, 1, 1, tzinfo=real.timezone), default_args=real.default_args)
        try:
            return _SensorPoller(self.sensor(**{"task_id": "signal", **self.arguments}, dag=dag), context)
        except TypeError as error:
            raise InvalidFlow(f"{self} has the wrong arguments.", str(error)) from error

    def how_to_release(self) -> str:
        return f"Meet the condition that {self} checks."

    def __str__(self) -> str:
        return self._name


class _SensorPoller:
    def __init__(self, sensor: BaseSensorOperator, context: Context) -> None:
        self._sensor = sensor
        self._context = copy.copy(context)  # Sensors add their arguments to it.

    def poll(self) -> PollResult:
        answer = self._sensor.poke(self._context)
        if not answer:
            return PollResult(Status.PENDING)
        value = getattr(answer, "xcom_value", None)
        return PollResult(Status.FIRED, True if value is None else value)
