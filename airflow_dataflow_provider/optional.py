"""Libraries that come with an extra."""

from __future__ import annotations

import importlib
from typing import Any

from airflow_dataflow_provider.engine import DataflowError


def missing_extra(what: str, extra: str) -> DataflowError:
    return DataflowError(f'{what} is not installed. Run: pip install "airflow-dataflow-provider[{extra}]"')


def require(module: str, *, extra: str) -> Any:
    """Import a module, or fail with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, extra) from error
