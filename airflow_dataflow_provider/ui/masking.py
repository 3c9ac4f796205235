"""Keeps secrets out of text that is stored or shown."""

from __future__ import annotations

import re

from airflow.sdk.log import redact

# A password may hold a "/", as AWS's secret keys often do.
_URL_SECRETS = re.compile(r"(?<=://)(?:[^/\s:]*:\S*|[^/\s]*)(?=@)|(?<=[?&])[\w.-]+=[^&\s]+")


def without_url_secrets(text: str) -> str:
    """Airflow masks only the secrets that it has handed out, and not those written into a URL."""
    return _URL_SECRETS.sub("***", text) if "://" in text else text


def masked(text: str, name: str | None = None) -> str:
    """Also without the secrets that Airflow knows; and hidden whole if `name` is one like "password"."""
    return without_url_secrets(str(redact(text, name)))
