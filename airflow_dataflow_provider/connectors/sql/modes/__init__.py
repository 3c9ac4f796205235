"""How staged rows change a table, in SQL that is written once for all dialects. To add a mode, subclass `Mode`."""

from airflow_dataflow_provider.connectors.sql.modes.append import Append
from airflow_dataflow_provider.connectors.sql.modes.base import Mode
from airflow_dataflow_provider.connectors.sql.modes.replace import Replace
from airflow_dataflow_provider.connectors.sql.modes.update import Update
from airflow_dataflow_provider.connectors.sql.modes.upsert import Upsert

MODES: dict[str, type[Mode]] = {"append": Append, "replace": Replace, "upsert": Upsert, "update": Update}

__all__ = ["MODES", "Mode"]
