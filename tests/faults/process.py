"""What this process holds."""

import os
import threading
from pathlib import Path


def python_threads():
    """Not those of Polars' pool, which Python lists for good once they have called it."""
    return {thread for thread in threading.enumerate() if not isinstance(thread, threading._DummyThread)}


def open_files(folder):
    paths = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    return [f"the open file {path}" for path in paths if path.startswith(str(folder))]
