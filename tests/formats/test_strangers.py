"""Sound files that hubdesc does not open are called what they are, and not damaged."""

import shutil

import numpy as np
import paddle
import pytest

import hubdesc
from tests.formats.exported.samples import EXPORTS, copy_export


def places(file):
    """The file, its folder, and an archive of that."""
    return file, file.parent, shutil.make_archive(file.parent, "zip", file.parent)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.mark.parametrize("writer", [b"v2.10-rc", b"2.14", b"8f7c9a2e"])
def test_a_model_of_paddle_lite(folder, writer):
    (folder / "det.nb").write_bytes(b"\x02\0" + writer.ljust(16, b"\0") + bytes(range(256)))
    for place in places(folder / "det.nb"):
        with pytest.raises(hubdesc.UnsupportedError, match="(?s)format of Paddle-Lite.*inference export"):
            hubdesc.load(place)


@pytest.mark.parametrize("name", ["params", "__params__", "weights.bin", "model.PDIPARAMS"])
def test_weights_in_one_file_ask_for_their_graph(folder, name):
    for place in places(shutil.copyfile(EXPORTS / "2.6/unet/model.pdiparams", folder / name)):
        with pytest.raises(hubdesc.IntegrityError, match="(?s)no names without its graph.*__model__"):
            hubdesc.load(place)


def test_a_stray_tensor_does_not_open_in_the_place_of_several_exports(folder):
    for prefix in ("det", "rec"):
        copy_export("2.6", "unet", folder, prefix)
    paddle.save(paddle.ones([2]), str(folder / "mean"), use_binary_format=True)
    with pytest.raises(hubdesc.UsageError, match="several models are here:\n  det\n  rec"):
        hubdesc.load(folder)


@pytest.mark.parametrize("rows", [[0], [0, 4, 7], [5, 0], list(range(100))])
@pytest.mark.parametrize("is_alone", [True, False])
def test_selected_rows(folder, rows, is_alone):
    table = paddle.base.core.SelectedRows(rows, 200)
    table.get_tensor().set(np.ones((len(rows), 3), "float32"), paddle.CPUPlace())
    paddle.save(table, str(folder / "emb"), use_binary_format=True)
    if not is_alone:
        paddle.save(paddle.ones([2]), str(folder / "fc.b_0"), use_binary_format=True)
    for place in places(folder / "emb"):
        with pytest.raises(hubdesc.UnsupportedError, match="emb: .*SelectedRows"):
            hubdesc.load(place)


def test_a_dense_tensor_with_lod_is_not_taken_for_selected_rows(folder):
    tensor = paddle.base.core.DenseTensor()
    tensor.set(np.ones((3, 2), "float32"), paddle.CPUPlace())
    tensor.set_lod([[0, 1, 3]])
    paddle.save(tensor, str(folder / "words"), use_binary_format=True)
    assert hubdesc.load(folder).weights["words"].tolist() == [[1, 1]] * 3
