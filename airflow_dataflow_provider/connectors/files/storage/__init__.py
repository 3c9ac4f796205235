"""Files on disks, in object stores and on SFTP servers: finding them, reading them, and replacing them in one step."""

from airflow_dataflow_provider.connectors.files.storage.inputs import InputFiles
from airflow_dataflow_provider.connectors.files.storage.location import Location
from airflow_dataflow_provider.connectors.files.storage.rereading import (
    earlier_rewrites,
    is_rewrite,
    note_read,
    note_rewrite,
)
from airflow_dataflow_provider.connectors.files.storage.staging import StagedFile, stage
from airflow_dataflow_provider.connectors.files.storage.urls import PathLike, locate, path_text
