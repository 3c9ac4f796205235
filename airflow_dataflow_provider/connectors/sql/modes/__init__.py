"""How staged rows change a table, in SQL that is written once for all dialects. To add a mode, subclass `Mode`."""

from airflow_dataflow_provider.connectors.sql.modes.append import Append
from airflow_dataflow_provider.connectors.sql.modes.base import Mode
from airflow_dataflow_provider.connectors.sql.modes.change_feed import ChangeFeed
from airflow_dataflow_provider.connectors.sql.modes.command import Command
from airflow_dataflow_provider.connectors.sql.modes.delete import Delete
from airflow_dataflow_provider.connectors.sql.modes.dimension import Dimension
from airflow_dataflow_provider.connectors.sql.modes.replace import Replace
from airflow_dataflow_provider.connectors.sql.modes.update import Update
from airflow_dataflow_provider.connectors.sql.modes.upsert import Upsert

MODES: dict[str, type[Mode]] = {
    "append": Append,
    "replace": Replace,
    "upsert": Upsert,
    "update": Update,
    "delete": Delete,
    "change feed": ChangeFeed,
    "dimension": Dimension,
    "command": Command,
}

__all__ = ["MODES", "Mode"]
