import pytest

from hubdesc.store import transfers


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(transfers, "FIRST_PAUSE_SECONDS", 0.001)
