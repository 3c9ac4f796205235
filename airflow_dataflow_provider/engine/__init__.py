"""The streaming engine, which never imports Airflow. Components are built on the names exported here alone."""

from airflow_dataflow_provider.engine.component import ERRORS, INPUT, OUTPUT, Blocking, Component, Options, Port
from airflow_dataflow_provider.engine.context import RunContext
from airflow_dataflow_provider.engine.contracts import (
    Awaited,
    Destination,
    DestinationOptions,
    Inputs,
    Map,
    Output,
    Routed,
    Signal,
    Source,
    SourceOptions,
    Stream,
    Transform,
    Writer,
    awaited_list,
)
from airflow_dataflow_provider.engine.environment import Environment
from airflow_dataflow_provider.engine.errors import (
    ColumnError,
    ComponentFailed,
    DataflowError,
    FlowCancelled,
    InvalidFlow,
    WaitTimeout,
)
from airflow_dataflow_provider.engine.flow import Dataflow
from airflow_dataflow_provider.engine.graph import Graph, Step
from airflow_dataflow_provider.engine.memory import size_of
from airflow_dataflow_provider.engine.rejects import ERROR_COLUMNS, Rejected
from airflow_dataflow_provider.engine.result import ComponentResult, FlowResult
from airflow_dataflow_provider.engine.run import Run
from airflow_dataflow_provider.engine.schemas import describe_difference, require_columns
from airflow_dataflow_provider.engine.spool import Page, Spool
from airflow_dataflow_provider.engine.templates import template_in
from airflow_dataflow_provider.engine.units import Duration, format_bytes, to_seconds
from airflow_dataflow_provider.engine.validation import refuse_other_flows
from airflow_dataflow_provider.engine.waiting import told_apart

__all__ = [
    "ERRORS",
    "ERROR_COLUMNS",
    "INPUT",
    "OUTPUT",
    "Awaited",
    "Blocking",
    "ColumnError",
    "Component",
    "ComponentFailed",
    "ComponentResult",
    "Dataflow",
    "DataflowError",
    "Destination",
    "DestinationOptions",
    "Duration",
    "Environment",
    "FlowCancelled",
    "FlowResult",
    "Graph",
    "Inputs",
    "InvalidFlow",
    "Map",
    "Options",
    "Output",
    "Page",
    "Port",
    "Rejected",
    "Routed",
    "Run",
    "RunContext",
    "Signal",
    "Source",
    "SourceOptions",
    "Spool",
    "Step",
    "Stream",
    "Transform",
    "WaitTimeout",
    "Writer",
    "awaited_list",
    "describe_difference",
    "format_bytes",
    "refuse_other_flows",
    "require_columns",
    "size_of",
    "template_in",
    "to_seconds",
    "told_apart",
]
