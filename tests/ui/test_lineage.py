import json

import pytest

from airflow_dataflow_provider.operators.lineage import report_asset


@pytest.mark.xdist_group("airflow")
def test_files_and_tables_reach_openlineage(airflow, tmp_path):
    for name in ("in1.csv", "in2.csv"):
        (tmp_path / name).write_text("id\n1\n")
    events = tmp_path / "events.jsonl"
    env = {
        "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps({"type": "file", "log_file_path": str(events), "append": True}),
        "AIRFLOW_CONN_UI_LINEAGE": json.dumps({"conn_type": "sqlite", "host": str(tmp_path / "copy.db")}),
    }
    airflow.await_dag("ui_lineage")
    airflow.cli("tasks", "test", "ui_lineage", "load", "--task-params", json.dumps({"folder": str(tmp_path)}), env=env)

    (complete,) = [
        event
        for event in map(json.loads, events.read_text().splitlines())
        if event["eventType"] == "COMPLETE" and event["job"]["name"] == "ui_lineage.load"
    ]
    inputs, outputs = ({(each["namespace"], each["name"]) for each in complete[side]} for side in ("inputs", "outputs"))
    assert inputs == {("file", f"{tmp_path}/in1.csv"), ("file", f"{tmp_path}/in2.csv")}
    assert outputs == {("file", f"{tmp_path}/out.parquet"), (f"sqlite://{tmp_path}/copy.db", "copied")}


def test_a_uri_that_airflow_refuses_does_not_fail_the_load(mocker, caplog):
    from airflow.sdk.lineage import HookLineageCollector

    collector = HookLineageCollector()
    mocker.patch("airflow.sdk.lineage.get_hook_lineage_collector", return_value=collector)
    report_asset("postgres://host/too/many/parts/here", written=True)
    report_asset("postgres://host/db/public/sales", written=True)
    assert [each.asset.uri for each in collector.collected_assets.outputs] == ["postgres://host:5432/db/public/sales"]
