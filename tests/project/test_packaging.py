import ast
import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.building import files_in
from tests.examples import FORMAT_1, PADDLEHUB, ROOT


def call(*command, cwd, status=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, encoding="utf-8")
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr * bool(status)


def test_the_generated_code_matches_the_schemas(tmp_path):
    pytest.importorskip("grpc_tools", reason="the pinned protoc needs a newer protobuf")
    call(sys.executable, "setup.py", "generate_proto", "--out", tmp_path, cwd=ROOT)
    checked_in = {
        path.relative_to(ROOT).as_posix(): path.read_bytes()
        for pattern in ("*_pb2.py*", "*.proto")
        for path in ROOT.glob(f"hubdesc/**/{pattern}")
        if path.suffix != ".pyc"
    }
    assert files_in(tmp_path) == checked_in, "run `make proto`"


def test_the_package_evaluates_imports_and_unpickles_nothing():
    forbidden = {
        "eval",
        "exec",
        "compile",
        "__import__",
        "paddle.load",
        "paddle.jit.load",
        "paddle.static.load",
        "np.load",
    }
    calls = {
        ast.unparse(node.func)
        for path in ROOT.glob("hubdesc/**/*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call)
    }
    assert "paddle.to_tensor" in calls
    assert calls.isdisjoint(forbidden)


def test_importing_leaves_the_store_for_later(run_python):
    code = """
import sys, hubdesc
print("hubdesc.store" in sys.modules, "load" in dir(hubdesc), hasattr(hubdesc, "lode"))
print(hubdesc.testing.assert_same.__name__, hubdesc.load.__name__)
"""
    assert run_python(code).split() == ["False", "True", "False", "assert_same", "load"]


def test_reading_and_converting_do_not_import_paddle(run_python, tmp_path):
    code = """
import sys, warnings
from hubdesc import *
import hubdesc.cli
for index, path in enumerate(sys.argv[2:]):
    module = load(path)
    module.save(f"{sys.argv[1]}/{index}.zip"), dict(module.weights), module._repr_html_()
    verify(path)
print("paddle" in sys.modules)
"""
    assert run_python(code, tmp_path, PADDLEHUB / "rich_meta/module", FORMAT_1 / "pir") == "False\n"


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
