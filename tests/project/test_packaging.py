import ast
import subprocess
import sys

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
