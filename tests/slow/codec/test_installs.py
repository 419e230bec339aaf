"""Each kind of install builds the compiled codec, and succeeds without a compiler."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

import hubdesc
from tests.examples import ROOT


@pytest.mark.parametrize(("compiler", "codec"), [({}, "compiled"), ({"CC": "no-such-compiler"}, "Python")])
@pytest.mark.parametrize("kind", ["sdist", "editable"])
def test_an_install_says_which_codec_it_uses(tmp_path, monkeypatch, kind, compiler, codec):
    def python(*arguments, program=sys.executable):
        environment = os.environ | compiler
        return subprocess.check_output([program, *arguments], cwd=tmp_path, env=environment, text=True)

    monkeypatch.delenv("PYTHONPATH", raising=False)
    shutil.copytree(ROOT / "hubdesc", tmp_path / "source/hubdesc", ignore=shutil.ignore_patterns("*.so"))
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    python("-m", "venv", "--without-pip", "env")
    own = tmp_path / "env/bin/python"
    # The dependencies are borrowed from this environment. Its own hubdesc is not: .pth files do not nest.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    target = ["--editable", "./source"]
    if kind == "sdist":
        python("-m", "build", "--sdist", "--no-isolation", "-o", ".", "source")
        target = list(tmp_path.glob("*.tar.gz"))
    options = ["--no-deps", "--no-build-isolation", "--no-compile", "--no-cache-dir", "--ignore-installed"]
    python("-m", "pip", "install", *options, *target, program=own)

    assert (
        python("-m", "hubdesc", "--version", program=own)
        == f"hubdesc {hubdesc.__version__} ({codec} codec)\n"
    )
    code = "import hubdesc; print(hubdesc.loads(hubdesc.dumps({'a': [1, {2}]})), hubdesc.__file__)"
    assert python("-c", code, program=own).startswith(f"{{'a': [1, {{2}}]}} {tmp_path}")
