"""Real servers on loopback, each for the length of a `with` block."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager

import pytest
import redis
from helpers import eventually


def program(name):
    """Its path. Without it the test is skipped, or under `.ci/run` fails."""
    if found := shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin"):
        return found
    leave = pytest.fail if os.environ.get("AFTERWORD_TEST_REQUIRE_ALL") else pytest.skip
    return leave(f"{name} is not installed.")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, port, **options):
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)

        def is_listening():
            assert process.poll() is None, (log.seek(0), log.read().decode())[1]
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            eventually(is_listening)
            yield process
        finally:
            process.terminate()
            process.wait(30)


@contextmanager
def redis_server():
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with running(command, port), redis.Redis("127.0.0.1", port) as client:
        yield client
