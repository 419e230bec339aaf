import os
import tempfile

import pytest

from hubdesc.store.remote import transfers
from tests.store.servers import only_loopback, serving_files


@pytest.fixture(autouse=True)
def short_pauses_and_no_proxy(monkeypatch):
    monkeypatch.setattr(transfers, "FIRST_PAUSE_SECONDS", 0.001)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_other_hosts(monkeypatch):
    only_loopback(monkeypatch)


@pytest.fixture
def web(tmp_path):
    with serving_files(tmp_path) as server:
        yield server


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    """The folder for temporary files, in this process and in those that it starts."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder
