"""Sends an `ExternalSignal` from outside Airflow."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import quote

from airflow_dataflow_provider.engine import DataflowError

DEFAULT_KEY = "signal"


def send_signal(
    url: str,
    *,
    token: str,
    dag_id: str,
    run_id: str,
    inbox: str,
    key: str = DEFAULT_KEY,
    value: Any = True,
    map_index: int = -1,
    timeout: float = 30,
) -> None:
    """Post a value to a run's `SignalInbox`. Sending the same one again is fine; a different one is an error.

    Args:
        url: Airflow's address, such as "https://airflow.example.com".
        token: A token from `/auth/token`, of a user who may create and read the DAG's XComs.
        dag_id: The DAG.
        run_id: The run to release.
        inbox: The task id of its `SignalInbox`.
        key: The key that the `ExternalSignal` names.
        value: Any JSON but null. Anything but `True` is a refusal, unless the signal has `expect=`.
        map_index: The inbox's, if it is in a mapped task group.
        timeout: Seconds to wait for Airflow's answer.
    """
    import httpx

    if value is None:
        raise DataflowError("None is not a signal: Airflow cannot tell it from no XCom. Send True, or another value.")
    dag, run, task = (quote(name, safe="") for name in (dag_id, run_id, inbox))
    entries = f"{url.rstrip('/')}/api/v2/dags/{dag}/dagRuns/{run}/taskInstances/{task}/xcomEntries"
    try:
        with httpx.Client(headers={"Authorization": f"Bearer {token}"}, timeout=timeout) as client:
            answer = client.post(entries, json={"key": key, "value": value, "map_index": map_index})
            if answer.status_code == httpx.codes.CREATED:
                return
            if answer.status_code == httpx.codes.CONFLICT:
                answer = client.get(f"{entries}/{quote(key, safe='')}", params={"map_index": map_index})
    except httpx.TransportError as error:
        raise DataflowError(f"Airflow did not answer ({error}). It is safe to send the signal again.") from error
    if not answer.is_success or answer.request.method == "POST":
        raise DataflowError(f"Airflow did not take the signal: HTTP {answer.status_code}.", answer.text[:500])
    sent = answer.json()["value"]
    if _canonical(sent) != _canonical(value):
        raise DataflowError(
            f"{inbox} already holds another value for {key!r}. Clear that task to withdraw it.", f"It is {sent!r:.300}."
        )


def _canonical(value: Any) -> str:
    """Equal for the same JSON, where Python would also take 1 for True."""
    return json.dumps(json.loads(json.dumps(value)), sort_keys=True)
