"""A folder opens as its archive does, wherever in it the model lies."""

import shutil

import numpy as np
import pytest

import hubdesc
from tests.formats.exported.samples import copy_export
from tests.hosting import serving

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1946\n"


@pytest.fixture(params=["folder", "zip", "gztar", "url"])
def given(request, tmp_path):
    """Turns tmp_path/top into the location to open."""

    def location():
        if request.param == "folder":
            return tmp_path / "top"
        kind = "gztar" if request.param == "gztar" else "zip"
        archive = shutil.make_archive(tmp_path / "top", kind, tmp_path, "top")
        return f"{url}/top.zip" if request.param == "url" else archive

    with serving(tmp_path) as url:
        yield location


@pytest.mark.parametrize("inner", ["model", "home/ada/runs/3/output/best"])
def test_a_lone_model_at_any_depth(tmp_path, given, inner):
    wanted = hubdesc.load(copy_export("2.6", "unet", tmp_path / "top" / inner))
    (tmp_path / "top/conf").mkdir()
    (tmp_path / "top/conf/word.dic").write_text("0\ta\n")
    module = hubdesc.load(given())
    assert (module.desc, module.digest, dict(module.assets)) == (wanted.desc, wanted.digest, {})
    assert hubdesc.verify(given()).ok


def test_a_key_chooses_among_models_of_any_format(tmp_path, given):
    export = hubdesc.load(copy_export("2.6", "unet", tmp_path / "top/det/model"))
    desc = hubdesc.ModuleDesc(params={"w": hubdesc.ParamSpec(shape=(2,))})
    hubdesc.pack(desc, {"w": np.ones(2, "float32")}, tmp_path / "top/rec")
    for key in (None, "cls"):
        with pytest.raises(hubdesc.UsageError, match="several models are here:\n  rec\n  det/model\n.*key="):
            hubdesc.load(given(), key=key)
    assert hubdesc.load(given(), key="det/model").digest == export.digest
    assert hubdesc.load(given(), key="rec").weights["w"].tolist() == [1, 1]


def test_a_model_at_the_top_hides_those_below(tmp_path, given):
    wanted = hubdesc.load(copy_export("2.6", "unet", tmp_path / "top"))
    copy_export("3.3", "tagger", tmp_path / "top/older")
    assert hubdesc.load(given()).desc == wanted.desc


@pytest.mark.parametrize(("data", "cause"), [(POINTER, "Git LFS"), (b"", "empty"), (bytes(99), "damaged")])
def test_no_other_model_opens_in_the_place_of_a_failed_download(tmp_path, given, data, cause):
    copy_export("3.3", "tagger", tmp_path / "top/older")
    (tmp_path / "top/model.pdparams").write_bytes(data)
    with pytest.raises(hubdesc.DecodeError, match=f"model.pdparams: .*{cause}"):
        hubdesc.load(given())
    (tmp_path / "top/newer").mkdir()
    (tmp_path / "top/model.pdparams").rename(tmp_path / "top/newer/model.pdparams")
    with pytest.raises(hubdesc.UsageError, match="several models are here:\n  newer\n  older"):
        hubdesc.load(given())
    assert hubdesc.load(given(), key="older").weights


def test_a_search_that_was_given_up_does_not_take_the_first_model_for_the_only_one(tmp_path, given):
    copy_export("3.3", "tagger", tmp_path / "top/a")
    wanted = hubdesc.load(copy_export("2.6", "unet", tmp_path / "top/z/model"))
    for number in range(300):
        (tmp_path / f"top/data{number}").mkdir()
        (tmp_path / f"top/data{number}/label.txt").write_text("cat")
    with pytest.raises(hubdesc.UsageError, match="too many folders.*\n  a\n.*key="):
        hubdesc.load(given())
    assert hubdesc.load(given(), key="z/model").digest == wanted.digest
