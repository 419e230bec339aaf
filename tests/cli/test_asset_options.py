import shutil

import pytest

import hubdesc
from tests.building import files_in, flip, write_version

OLD = "sub/词 #1.txt"


def texts(path):
    return {name: file.read_text() for name, file in hubdesc.load(path).assets.items()}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "lr=1").mkdir()
    (tmp_path / "lr=1/labels.txt").write_text("cat")
    return tmp_path / "lr=1/labels.txt"


def test_convert_adds_assets(run, tmp_path, file):
    source = write_version(tmp_path / "source", 1)
    run("convert", source, tmp_path / "copy", "--asset", file, "--asset", f"conf/word.dic={file}")
    assert texts(tmp_path / "copy") == {OLD: "1", "labels.txt": "cat", "conf/word.dic": "cat"}


@pytest.mark.parametrize("name", ["m", "m.zip", "m.tar.gz", "top.zip", "above", "memory"])
def test_edit_adds_replaces_and_removes_assets(run, tmp_path, file, name):
    module = write_version(tmp_path / "above/source", 1)
    path = f"memory://{tmp_path.name}/m" if name == "memory" else tmp_path / name
    if name == "top.zip":
        shutil.make_archive(tmp_path / "top", "zip", module.parent)
    elif name != "above":
        hubdesc.load(module).save(path)
    hubdesc.load(module).save(tmp_path / "wanted", assets={"labels.txt": file, OLD: None})

    assert "assets labels.txt" in run("edit", path, "--asset", file).out
    assert texts(path) == {OLD: "1", "labels.txt": "cat"}
    run("edit", path, "--asset", f"{OLD}={file}")
    assert texts(path) == {OLD: "cat", "labels.txt": "cat"}
    run("edit", path, "--remove-asset", OLD)
    verdict = hubdesc.verify(path)
    assert verdict.ok and verdict.extra == [] and verdict.digest == hubdesc.load(tmp_path / "wanted").digest
    run("edit", path, "--remove-asset", "labels.txt")
    assert texts(path) == {} and hubdesc.verify(path).extra == []


def test_an_edit_of_assets_that_fails_or_is_dry_changes_nothing(run, tmp_path, file):
    module = write_version(tmp_path / "m", 1)
    before = files_in(module)
    assert "nothing was written" in run("edit", module, "--asset", file, "--dry-run").out
    for arguments, cause in [
        (("--remove-asset", "nothing"), "no asset 'nothing'"),
        (("--asset", tmp_path / "nothing"), "does not exist"),
        (("--asset", f"../out={file}"), "stays inside"),
        (("--asset", f"sub={file}"), "both a file and the folder"),
        (("--asset", file, "--remove-asset", "labels.txt"), "given twice"),
    ]:
        assert cause in run("edit", module, "--info", "version=2", *arguments, status=2).err
    assert files_in(module) == before


def test_a_damaged_asset_gets_no_new_digest_but_can_be_replaced(run, tmp_path, file):
    module = write_version(tmp_path / "m", 1)
    flip(next(module.glob("assets-*/sub/*")), 0)
    assert "digest does not match" in run("edit", module, "--asset", file, status=2).err
    run("edit", module, "--asset", f"{OLD}={file}")
    assert texts(module) == {OLD: "cat"}
