"""Ways to a run's Dataflow tab, and to the parts of its page."""

import re
from urllib.parse import quote

from airflow_dataflow_provider import send_signal


def await_end(run, name, state):
    assert run.wait_for_task(name)["state"] == state, run.log(name.partition("[")[0])


def instance_path(run, task_path):
    return f"/dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}/tasks/{task_path}"


def open_alone(page, run, task_path):
    """The tab's page without Airflow's around it, which is slow to load."""
    page.goto(f"{run.airflow.url}/dataflow{instance_path(run, task_path)}")
    return page


def open_in_airflow(page, run, task_path):
    page.goto(f"{run.airflow.url}{instance_path(run, task_path)}/plugin/dataflow")
    return page.frame_locator("iframe[title='Dataflow']")


def stored(run, task_id):
    response = run.airflow.request("GET", f"/api/v2{run.path}/taskInstances/{task_id}/state-store/dataflow")
    return response.json().get("value", {"components": []})


def answer(run, **values):
    for key, value in values.items():
        where = {"dag_id": run.dag_id, "run_id": run.run_id, "inbox": "inbox"}
        send_signal(run.airflow.url, token=run.airflow.token(), key=key, value=value, **where)


def figures(tab):
    """The headline's row counts."""
    return tab.locator("#summary > span").filter(has_text=re.compile(r"^[\d,]+ (?!ms|s |min|.?B )\w\w"))


def cell(tab, name, title):
    place = tab.locator("#table th").all_text_contents().index(title)
    return tab.locator("#table tr").filter(has=tab.get_by_text(name, exact=True)).locator("td").nth(place)


def card(tab, name):
    return tab.locator(".card").filter(has=tab.get_by_text(name, exact=True))
