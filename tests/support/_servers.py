"""Starts a throwaway server on loopback."""

import contextlib
import socket
import subprocess
import tempfile
import time

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, port, env, cwd=None):
    """Run `command` for the length of the block, with `env` set in this process and in it."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryFile("w+") as log:
        for name, value in env.items():
            patch.setenv(name, value)
        with subprocess.Popen(command, stdout=log, stderr=log, cwd=cwd) as server:
            try:
                while not _is_listening(port):
                    if server.poll() is not None:
                        log.seek(0)
                        raise RuntimeError(f"{command} did not start:\n{log.read()}")
                    time.sleep(0.05)
                yield
            finally:
                server.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
