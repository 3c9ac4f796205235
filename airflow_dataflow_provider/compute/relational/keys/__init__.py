"""Key columns: naming, comparing, ordering and joining on them."""

from airflow_dataflow_provider.compute.relational.keys.cursor import Cursor
from airflow_dataflow_provider.compute.relational.keys.frames import columns_of, numbered, renamed, stacked
from airflow_dataflow_provider.compute.relational.keys.joining import JoinLayout, key_types, widen
from airflow_dataflow_provider.compute.relational.keys.names import NamePairs, Names, name_list, name_pairs
from airflow_dataflow_provider.compute.relational.keys.order import Flags, SortOrder
from airflow_dataflow_provider.compute.relational.keys.two_inputs import LEFT, RIGHT, TwoInputs

__all__ = [
    "LEFT",
    "RIGHT",
    "Cursor",
    "Flags",
    "JoinLayout",
    "NamePairs",
    "Names",
    "SortOrder",
    "TwoInputs",
    "columns_of",
    "key_types",
    "name_list",
    "name_pairs",
    "numbered",
    "renamed",
    "stacked",
    "widen",
]
