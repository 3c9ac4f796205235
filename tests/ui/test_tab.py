"""The Dataflow tab, in Chromium, against a real API server."""

import json
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("airflow")
expect.set_options(timeout=30_000)

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tab")


@pytest.fixture(scope="module")
def run(airflow, folder):
    yield airflow.trigger("ui_tab", {"folder": str(folder)}, run_id="tab__2024-05-01T00:00:00+00:00")
    (folder / "approved").touch()


@pytest.fixture(scope="module")
def session(browser, airflow):
    context = browser.new_context(viewport={"width": 1600, "height": 900}, color_scheme="light")
    context.add_cookies([{"name": "_token", "value": airflow.token("viewer"), "url": airflow.url}])
    yield context
    context.close()


@pytest.fixture
def page(session):
    page = session.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert errors == []


def await_end(run, name, state):
    assert run.wait_for_task(name)["state"] == state, run.log(name.partition("[")[0])


def tab_path(run, task_id):
    return f"/dataflow/dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}/tasks/{task_id}/-1"


def open_alone(page, run, task_id):
    """The tab's page without Airflow's around it, which is slow to load."""
    page.goto(run.airflow.url + tab_path(run, task_id))
    return page


def open_in_airflow(page, run, task_path):
    page.goto(f"{run.airflow.url}/dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}/tasks/{task_path}/details")
    page.locator("a[href*='/plugin/dataflow']").click(timeout=60_000)
    return page.frame_locator("iframe[title='Dataflow']")


def card(tab, name):
    return tab.locator(".card").filter(has=tab.get_by_text(name, exact=True))


def test_it_follows_a_task_from_its_wait_to_its_end(page, run, folder):
    assert run.wait_for_task("waiting", "running", "failed")["state"] == "running", run.log("waiting")
    tab = open_in_airflow(page, run, "waiting")
    expect(card(tab, "region")).to_contain_text("done")
    expect(card(tab, "gate")).to_contain_text("Waiting for the approval")
    expect(card(tab, "gate")).to_contain_text("semi-blocking")
    expect(card(tab, "gate")).to_contain_text("MB spilled")
    expect(card(tab, "valid")).to_contain_text("2,000 rejected")
    expect(tab.locator(".label", has_text="no_match")).to_have_text("no_match20,000")
    expect(tab.locator("#summary")).to_contain_text("running")
    expect(tab.locator(".label", has_text="178,000")).to_have_count(1)
    # That is the throttle, unless the machine is so busy that another took longer.
    stored = run.airflow.api("GET", f"{run.path}/taskInstances/waiting/state-store/dataflow")["value"]
    slowest = max(stored["components"], key=lambda component: component["seconds"])
    assert slowest["seconds"] >= 1.98
    expect(card(tab, slowest["name"])).to_contain_text("Bottleneck")

    (folder / "approved").touch()
    expect(tab.locator("#summary")).to_contain_text("done")
    expect(tab.locator(".label", has_text="178,000")).to_have_count(2)
    expect(tab.locator(".lacks")).to_have_count(0)


def test_an_outlets_event_carries_the_row_counts(airflow, run, folder):
    (folder / "approved").touch()
    await_end(run, "waiting", "success")
    (event,) = airflow.api("GET", "/assets/events", params={"source_dag_id": "ui_tab"})["asset_events"]
    assert event["extra"] == {
        "rows_read": {"orders": 200_000, "customers": 9},
        "rows_written": {"rejects": 2_000, "orphans": 20_000, "sales": 178_000},
        "rows_rejected": 2_000,
    }


def test_a_mapped_task_has_its_own_run_in_airflows_theme(page, run):
    await_end(run, "mapped[1]", "success")
    tab = open_in_airflow(page, run, "mapped/mapped/1")
    expect(tab.locator(".label")).to_have_text("2,222")
    expect(tab.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.evaluate("dispatchEvent(new StorageEvent('storage', {key: 'theme', newValue: 'dark'}))")
    expect(tab.locator("body")).to_have_css("background-color", "rgb(23, 29, 45)")


def test_a_failure_is_marked_where_it_happened_and_stays_text(page, run):
    await_end(run, "failing", "failed")
    tab = open_alone(page, run, "failing")
    expect(tab.locator(".card.failed .name")).to_have_text(MARKUP)
    expect(tab.locator(".card.failed .error")).to_have_text(f"the service refused the key *** {MARKUP}.")
    expect(card(tab, "early").locator(".note.plain")).to_have_text("Published")
    expect(card(tab, "never").locator(".note.plain")).to_have_text("Not published")
    expect(tab.locator(".line.wait")).to_have_count(1)
    expect(tab.locator("img")).to_have_count(0)


def test_no_row_value_or_secret_is_stored(airflow, run):
    await_end(run, "failing", "failed")
    stored = json.dumps(airflow.api("GET", f"{run.path}/taskInstances/failing/state-store"))
    assert "the service refused" in stored
    assert "private-value" not in stored
    assert "hunter2" not in stored


def test_a_killed_task_is_not_shown_as_running(page, run):
    await_end(run, "killed", "failed")
    tab = open_alone(page, run, "killed")
    expect(tab.locator("#notices")).to_contain_text("The task ended before its flow did")
    expect(card(tab, "die")).to_contain_text("stopped")


def test_forty_components_are_legible_and_nothing_comes_from_outside(page, run):
    await_end(run, "forty", "success")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.set_viewport_size({"width": 1000, "height": 550})
    tab = open_alone(page, run, "forty")
    expect(tab.locator(".card")).to_have_count(40)
    boxes = tab.locator(".card, .label").evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
    for place, a in enumerate(boxes):
        for b in boxes[:place]:
            assert (
                a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
            )
    assert tab.locator(".name").first.bounding_box()["height"] >= 14

    tab.get_by_role("button", name="Fit").click()
    for each in tab.locator(".card").all():
        expect(each).to_be_in_viewport(ratio=0.99)
    tab.get_by_role("button", name="Table").click()
    expect(tab.get_by_role("row").filter(has_text="all_shops")).to_contain_text("99,000")
    assert all(url.startswith(run.airflow.url) for url in requested)


def test_a_task_without_a_flow_has_no_tab_and_its_page_says_so(page, run):
    page.goto(f"{run.airflow.url}{run.path.replace('dagRuns', 'runs')}/tasks/plain/details")
    expect(page.locator("a[href$='/plain/xcom']")).to_be_visible()
    expect(page.get_by_text("EmptyOperator").first).to_be_visible()
    expect(page.locator("a[href*='/plugin/dataflow']")).to_have_count(0)
    expect(open_alone(page, run, "plain").locator("#notices")).to_contain_text("No flow is on record")


@pytest.mark.parametrize(("user", "status"), [(None, 401), ("outsider", 403), ("viewer", 200)])
def test_the_page_and_its_data_need_permission(airflow, run, user, status):
    await_end(run, "forty", "success")
    for path in (tab_path(run, "forty"), f"/api/v2{run.path}/taskInstances/forty/state-store/dataflow"):
        assert airflow.request("GET", path, user).status_code == status


@pytest.mark.parametrize("path", ["docs", "redoc", "openapi.json"])
def test_there_is_no_other_route(airflow, path):
    assert airflow.request("GET", f"/dataflow/{path}", None).status_code == 404
