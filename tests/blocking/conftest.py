import pytest

from airflow_dataflow_provider.compute.relational import memory


@pytest.fixture(params=["in memory", "spilled", "spilled again and again"])
def limits(request, monkeypatch):
    """Arguments for a flow. The last takes a few dozen rows down the paths that gigabytes would take."""
    if request.param == "in memory":
        return {"batch_rows": 13}
    if request.param == "spilled again and again":
        monkeypatch.setattr(memory, "MIN_REREAD_BYTES", 1500)
    return {"batch_rows": 13, "memory_limit": 1000}
