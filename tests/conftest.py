import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.examples import ROOT

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HUBDESC_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def start_python():
    """Starts a new process on a piece of code, which can import `tests`."""
    started = []

    def start(code, *arguments, **environment):
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        process = subprocess.Popen(
            [sys.executable, "-c", code, *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": path, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def run_python(start_python):
    """Runs code in a new process, and returns what it printed."""

    def run(code, *arguments, **environment):
        process = start_python(code, *arguments, **environment)
        printed, errors = process.communicate(timeout=300)
        assert process.returncode == 0, errors
        return printed

    return run
