import json
import sys
from types import SimpleNamespace

import pytest

from hubdesc.cli import main


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs the command in this process, in 80 columns, and checks its exit status."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["hubdesc", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, out + err
        data = json.loads(out, parse_constant=pytest.fail) if "--json" in arguments and out else None
        return SimpleNamespace(out=out, err=err, lines=out.splitlines(), json=data)

    return run
