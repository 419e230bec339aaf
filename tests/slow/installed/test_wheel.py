import json
import shutil
import sys
import zipfile

import pytest

from tests.examples import FORMAT_1, PADDLEHUB, ROOT
from tests.project.test_packaging import call


def test_the_wheel_runs_all_five_commands_on_both_formats_without_paddle(tmp_path, monkeypatch):
    pytest.importorskip("setuptools", minversion="77")  # as the build requires
    monkeypatch.delenv("PYTHONPATH", raising=False)
    shutil.copytree(ROOT / "hubdesc", tmp_path / "source/hubdesc")
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", ".", "source", cwd=tmp_path)
    (wheel,) = tmp_path.glob("*-cp310-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"hubdesc/module_desc.proto", "hubdesc/wire/envelope.proto"} <= set(archive.namelist())
    call(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    python = tmp_path / "env/bin/python"
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
        wheel,
        cwd=tmp_path,
    )
    assert "PaddlePaddle 3" in call(
        python, "-c", "import hubdesc; hubdesc.describe(0)", cwd=tmp_path, status=1
    )

    def hubdesc(*arguments, status=0):
        return call(tmp_path / "env/bin/hubdesc", *arguments, cwd=tmp_path, status=status)

    old = shutil.copytree(PADDLEHUB / "rich_meta/module", tmp_path / "old")
    for source, converted in ((old, "a"), (FORMAT_1 / "fluid", "b.tar.gz")):
        assert "entry points" in hubdesc("inspect", source)
        assert json.loads(hubdesc("verify", source, "--json"))["ok"]
        hubdesc("convert", source, converted)
        hubdesc("edit", converted, "--set", "regularizer=L2Decay(3e-7)")
        assert "-> L2Decay(3e-07)" in hubdesc("diff", source, converted, "--weights", status=1)
    assert "never changed in place" in hubdesc("edit", old, "--set", "clip=none", status=2)
    assert '"remote" extra' in hubdesc("inspect", "memory://m", status=2)
