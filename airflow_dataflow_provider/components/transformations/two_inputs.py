from __future__ import annotations

from airflow_dataflow_provider.engine import Port, Stream

LEFT = "left"
RIGHT = "right"


class TwoInputs(Stream):
    """The base of joins and merges."""

    inputs = (LEFT, RIGHT)

    @property
    def left(self) -> Port:
        return self.input_port(LEFT)

    @property
    def right(self) -> Port:
        return self.input_port(RIGHT)
