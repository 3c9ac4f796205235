"""Sorts, joins, groups and pivots, in memory and on disk. `join` and `index` need NumPy, so import them late."""

from airflow_dataflow_provider.compute.relational.aggregator import Aggregator
from airflow_dataflow_provider.compute.relational.distinct import distinct_rows
from airflow_dataflow_provider.compute.relational.frames import columns_of, numbered, renamed
from airflow_dataflow_provider.compute.relational.grouping import aggregate, aggregate_presorted
from airflow_dataflow_provider.compute.relational.keys import (
    NamePairs,
    Names,
    common_type,
    key_types,
    name_list,
    name_pairs,
    widen,
)
from airflow_dataflow_provider.compute.relational.memory import MemoryBudget
from airflow_dataflow_provider.compute.relational.order import Cursor, Flags, SortOrder, with_key_starts
from airflow_dataflow_provider.compute.relational.pivot import Pivoter, can_be_filtered
from airflow_dataflow_provider.compute.relational.reader import BatchReader
from airflow_dataflow_provider.compute.relational.sort import sort_batches, top_candidates
from airflow_dataflow_provider.compute.relational.spill import Partitioner, SpilledRows, spill, whole_groups
