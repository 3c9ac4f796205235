"""Work on more rows than fit in memory: by sorted runs or by hash partitions, both on the engine's spool."""

from airflow_dataflow_provider.compute.relational.spilling.ascending import ascends, while_ascending
from airflow_dataflow_provider.compute.relational.spilling.feed import Feed
from airflow_dataflow_provider.compute.relational.spilling.pages import Pages
from airflow_dataflow_provider.compute.relational.spilling.partitions import Partitioner, whole_groups
from airflow_dataflow_provider.compute.relational.spilling.room import Room
from airflow_dataflow_provider.compute.relational.spilling.sorting import sort_batches
from airflow_dataflow_provider.compute.relational.spilling.store import Pile, store
from airflow_dataflow_provider.compute.relational.spilling.text import TextGuard, detach

__all__ = [
    "Feed",
    "Pages",
    "Partitioner",
    "Pile",
    "Room",
    "TextGuard",
    "ascends",
    "detach",
    "sort_batches",
    "store",
    "while_ascending",
    "whole_groups",
]
