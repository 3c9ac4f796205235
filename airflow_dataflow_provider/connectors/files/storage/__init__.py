"""Files on local disks and in object stores: finding them, reading them, and replacing them in one step."""

from airflow_dataflow_provider.connectors.files.storage.globs import find_files
from airflow_dataflow_provider.connectors.files.storage.location import Location, PathLike, locate, path_text
from airflow_dataflow_provider.connectors.files.storage.rereading import Rewrite, note_read
from airflow_dataflow_provider.connectors.files.storage.staging import StagedFile, stage

__all__ = ["Location", "PathLike", "Rewrite", "StagedFile", "find_files", "locate", "note_read", "path_text", "stage"]
