import contextlib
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


@pytest.fixture(autouse=sys.platform == "win32")
def skip_without_links(monkeypatch):
    """Windows lets few users make a symbolic link, and wine only pretends to."""
    symlink = os.symlink

    def link_or_skip(target, link, *arguments, **options):
        with contextlib.suppress(OSError):
            symlink(target, link, *arguments, **options)
        if not os.path.islink(link) and not str(link).endswith("current"):  # pytest makes those
            pytest.skip("symbolic links cannot be made here")

    monkeypatch.setattr(os, "symlink", link_or_skip)


@pytest.fixture
def start_python():
    """Starts a new process on a piece of code, which can import `tests`."""
    started = []

    def start(code, *arguments, **environment):
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        process = subprocess.Popen(
            [sys.executable, "-c", code, *map(str, arguments)],
            env={**os.environ, "PYTHONPATH": path, "PYTHONIOENCODING": "utf-8", **environment},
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
