"""Files on disks, in object stores and on SFTP servers: finding them, reading them, and replacing them in one step."""

from airflow_dataflow_provider.connectors.files.storage.inputs import InputFiles
from airflow_dataflow_provider.connectors.files.storage.location import Location
from airflow_dataflow_provider.connectors.files.storage.rereading import Rewrite, note_read
from airflow_dataflow_provider.connectors.files.storage.staging import StagedFile, stage
from airflow_dataflow_provider.connectors.files.storage.urls import PathLike, locate, path_text

__all__ = ["InputFiles", "Location", "PathLike", "Rewrite", "StagedFile", "locate", "note_read", "path_text", "stage"]
