"""`edit --extra` and the licence, with arguments as each shell hands them over."""

import pytest

import hubdesc
from hubdesc.testing import assert_same
from tests.building import files_in, write


@pytest.fixture
def module(tmp_path):
    return write(tmp_path / "m", {}, extra_info={"kept": (1, b"x"), "old": 1})


@pytest.mark.parametrize(
    ("typed", "name", "value"),
    [
        ('labels=["猫", "\\u72d7", "\\ud83d\\ude00"]', "labels", ["猫", "狗", "😀"]),
        ('Top-1 = {"b": 1.0, "a": [1, true, null]} ', "Top-1", {"b": 1.0, "a": [1, True, None]}),
        ('名.字="a=b, it\'s"', "名.字", "a=b, it's"),
        (f"id={2**200 + 1}", "id", 2**200 + 1),
        ("zero=-0.0", "zero", -0.0),
        ('version="1.10"', "version", "1.10"),
        ("old=null", "old", None),
    ],
)
def test_the_value_is_stored_exactly(run, module, typed, name, value):
    assert run("edit", module, "--extra", typed).err == ""
    assert_same(hubdesc.load(module).desc.extra_info, {"kept": (1, b"x"), "old": 1, name: value})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_from_a_file_as_editors_and_powershell_write_it(run, module, tmp_path, encoding):
    (tmp_path / "a b.json").write_bytes('{\r\n "名": [1]\r\n}\r\n'.encode(encoding))
    run("edit", module, "--extra", f"x=@{tmp_path / 'a b.json'}", "--remove-extra", "old")
    assert hubdesc.load(module).desc.extra_info == {"kept": (1, b"x"), "x": {"名": [1]}}


def test_a_file_in_a_code_page_is_refused(run, module, tmp_path):
    (file := tmp_path / "a.json").write_bytes('"中文"'.encode("gbk"))
    assert "UTF-8" in run("edit", module, "--extra", f"x=@{file}", status=2).err


def test_a_version_that_lost_its_quotes_is_pointed_out(run, module):
    assert "the number 1.1" in run("edit", module, "--extra", "version=1.10").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x=hello"], "the shell removes"),
        (["x={a:[b,c]}"], "the shell removes"),
        (["'x=[1,2]'"], "as they do in cmd"),
        (["x='[1,2]'"], "straight double quotes"),
        (['x={\\"a\\": 1}'], "backslashes"),
        (["x={'a': 1}"], "straight double quotes"),
        (["x=“a”"], "straight double quotes"),
        (["x=[True]"], "true, false and null"),
        (["x=0,5"], "writes a number"),
        (['x="C:\\data"'], "each backslash twice"),
        (["x=NaN"], "no number NaN"),
        (["x=[-Infinity]"], "no number -Infinity"),
        (["x=1e999"], "out of a float's range"),
        (["x=1e-999"], "out of a float's range"),
        (['x=[{"a": 1, "a": 2}]'], "the key 'a' twice"),
        (["x=" + "9" * 5000], "thousands of digits"),
        (["x=" + "[" * 100 + "]" * 100], "64"),
        (["x=" + "[" * 100_000], "too deeply"),
        (["x=@absent.json"], "absent.json"),
        (["x=@"], "path"),
        (["x"], "NAME=JSON"),
        (["=1"], "NAME=JSON"),
        (["x="], "--remove-extra"),
        (["x=1", "--extra", "x=true"], "twice"),
        (["old=2", "--remove-extra", "old"], "both"),
        (["x=1", "--remove-extra", "odl"], "'old'"),
        (["x=1", "--info", "license=MIT", "--info", "licence=BSD"], "one key"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_bad_input_says_why_and_changes_nothing(run, module, arguments, message):
    before = files_in(module)
    result = run("edit", module, "--info", "name=new", "--extra", *arguments, status=2)
    assert message in result.err
    assert (result.out, files_in(module)) == ("", before)


@pytest.mark.parametrize("key", ["license", "licence", "Licence"])
def test_both_spellings_are_one_licence(run, module, key):
    run("edit", module, "--info", "license=MIT")
    run("edit", module, "--info", f"{key}=Apache-2.0")
    assert hubdesc.load(module).desc.info == {"license": "Apache-2.0"}
    assert "license     Apache-2.0" in run("inspect", module).lines
    assert hubdesc.ModuleDesc(info={key.lower(): "MIT"}).info == {"license": "MIT"}
