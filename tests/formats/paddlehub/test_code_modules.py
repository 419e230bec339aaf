"""PaddleHub's modules that are Python programs, and the 1.x modules that have code beside a graph."""

import shutil

import pytest

import hubdesc
from hubdesc.wire import paddlehub_pb2
from tests.building import sample
from tests.formats.exported.samples import EXPORTS, copy_export
from tests.hosting import as_snapshot, serving

pytestmark = pytest.mark.filterwarnings("ignore:.*(Python code)")

CODE = """# -*- coding: utf-8 -*-
import paddlehub as hub
open({ran!r}, "w")
PATTERN = "\\d"

@hub.moduleinfo(
    "tiny_ocr",
    1.1,
    summary="识别文字, "
    "in two lines",
    author=open({ran!r}, "w"),
    type="cv/text_recognition",
    meta=object,
)
class Tiny(hub.Module):
    pass
"""
INFO = {
    "name": "tiny_ocr",
    "version": "1.1",
    "type": "cv/text_recognition",
    "summary": "识别文字, in two lines",
}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "tiny_ocr"
    for name in ("__init__.py", "processor.py", "label_list.txt", "assets/keys/chinese.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "module.py").write_text(CODE.format(ran=str(tmp_path / "ran")), "utf-8")
    yield folder
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("place", ["", "inference_model", "inference_model/det", "assets/infer_model"])
def test_it_opens_through_the_export_inside(tmp_path, folder, place):
    copy_export("2.6", "unet", folder / place)
    (folder / place / "infer_cfg.yml").write_text("arch: unet")
    with pytest.warns(hubdesc.HubDescWarning, match="code was not run") as caught:
        module = hubdesc.load(folder)
    assert len(caught) == 1
    assert module.desc.info == INFO
    assert module.desc.params == hubdesc.load(EXPORTS / "2.6/unet").desc.params
    assert sorted(module.assets) == ["infer_cfg.yml", "keys/chinese.txt", "label_list.txt"]

    module.save(tmp_path / "converted")
    shutil.make_archive(tmp_path / "tiny_ocr-1.1", "gztar", tmp_path, "tiny_ocr")
    with serving(tmp_path) as url:
        sources = folder / "module.py", as_snapshot(folder, tmp_path), f"{url}/tiny_ocr-1.1.tar.gz"
        assert {hubdesc.load(source).digest for source in sources} == {module.digest}
    assert hubdesc.load(tmp_path / "converted").desc == module.desc


def test_on_a_web_server_the_usual_folders_are_tried(tmp_path, folder):
    (copy_export("2.6", "unet", folder / "inference_model") / "infer_cfg.yml").write_text("arch: unet")
    with serving(tmp_path) as url:
        module = hubdesc.load(f"{url}/tiny_ocr")
    assert (module.desc.info, len(module.weights), list(module.assets)) == (INFO, 15, ["infer_cfg.yml"])


def test_it_opens_through_the_weights_inside(folder):
    shutil.copyfile(EXPORTS / "2.6/unet/source.pdparams", folder / "unet.pdparams")
    module = hubdesc.load(folder)
    assert (module.desc.info, len(module.weights)) == (INFO, 15)
    assert sorted(module.assets) == ["keys/chinese.txt", "label_list.txt"]


def test_several_models_inside_are_listed(folder):
    copy_export("2.6", "unet", folder / "assets" / "det")
    copy_export("3.3", "tagger", folder / "assets" / "rec")
    with pytest.raises(hubdesc.UsageError, match="assets/det/model\n  assets/rec/model\nChoose one by key="):
        hubdesc.load(folder)
    module = hubdesc.load(folder, key="assets/det/model")
    assert (module.desc.info, len(module.weights)) == (INFO, 15)
    assert sorted(module.assets) == ["keys/chinese.txt", "label_list.txt"]


@pytest.mark.parametrize(
    "code",
    [b"@moduleinfo(name='a')\nclass A: print 'Python 2'", b"moduleinfo\0", b"moduleinfo" + b"+a" * 500_000],
    ids=["Python 2", "null", "deep"],
)
def test_code_that_does_not_parse_gives_no_info(folder, code):
    (copy_export("2.6", "unet", folder) / "module.py").write_bytes(code)
    with pytest.warns(hubdesc.HubDescWarning) as caught:
        assert hubdesc.load(folder).desc.info == {}
    assert "module.py cannot be parsed" in str(caught[0].message)


def test_a_link_among_its_assets_does_not_lead_out(tmp_path, folder):
    (tmp_path / "secret").write_text("key")
    (copy_export("2.6", "unet", folder) / "assets" / "link").symlink_to(tmp_path / "secret")
    assert sorted(hubdesc.load(folder).assets) == ["keys/chinese.txt", "label_list.txt"]


@pytest.mark.parametrize("has_descriptor", [False, True])
def test_code_without_a_model(folder, has_descriptor):
    if has_descriptor:  # as PaddleHub 1.5 packs it
        stored = (sample("rich_meta", folder.parent) / "module_desc.pb").read_bytes()
        descriptor = paddlehub_pb2.AttrDesc.FromString(stored)
        descriptor.ClearField("sign2var")
        for key in set(descriptor.attr.map.data) - {"module_info"}:
            del descriptor.attr.map.data[key]
        (folder / "module_desc.pb").write_bytes(descriptor.SerializeToString())
        (folder / "module.py").unlink()
    with pytest.raises(hubdesc.UnsupportedError, match="code-based PaddleHub module"):
        hubdesc.load(folder)
    module = hubdesc.load(copy_export("2.6", "unet", folder / "infer_model").parent)
    assert module.desc.info == (
        hubdesc.load(folder.parent / "rich_meta").desc.info if has_descriptor else INFO
    )
    assert sorted(module.assets) == ["keys/chinese.txt", "label_list.txt"]


def test_a_1_x_module_loads_without_its_processor_and_as_a_snapshot(tmp_path):
    folder = sample("senta_bow_mini", tmp_path)
    digest = hubdesc.load(folder).digest
    assert hubdesc.load(as_snapshot(folder, tmp_path)).digest == digest
    shutil.rmtree(folder / "python")
    assert hubdesc.load(folder).digest == digest
    assert hubdesc.verify(folder).ok
