import importlib
import subprocess
import sys

from airflow_dataflow_provider.get_provider_info import get_provider_info


def test_all_that_it_names_exists():
    info = get_provider_info()
    for kind in ("operators", "sensors", "triggers"):
        for module in info[kind][0]["python-modules"]:
            importlib.import_module(module)
    for path in (
        *info["cli"],
        info["task-decorators"][0]["class-name"],
        info["asset-uris"][0]["to_openlineage_converter"],
    ):
        module, _, name = path.rpartition(".")
        assert callable(getattr(importlib.import_module(module), name))


def test_what_every_airflow_process_loads_is_light():
    script = """
import sys
import airflow.cli.cli_config, airflow.sdk.plugins_manager
before = set(sys.modules)
import airflow_dataflow_provider.get_provider_info, airflow_dataflow_provider.orchestration.lineage
import airflow_dataflow_provider.plugin, airflow_dataflow_provider.cli.definition
heavy = {"polars", "pyarrow", "fastapi", "airflow.api_fastapi"} & (set(sys.modules) - before)
assert not heavy, heavy
"""
    subprocess.run([sys.executable, "-c", script], check=True)
