"""Models that others have published, against Paddle's own readers. pip fetches about 100 MB, once."""

import numpy as np
import paddle
import pytest

import hubdesc
from benchmarks import published
from benchmarks.predictor import predictor_for
from tests.building import files_in
from tests.formats.exported.samples import assert_close

OCR_SIZES = {"ppocr_v4_det": (96, 160), "ppocr_v4_rec": (48, 96), "ppocr_v2_cls": (48, 192)}
each_ocr_model = pytest.mark.parametrize("name", OCR_SIZES)


@each_ocr_model
def test_it_matches_the_predictor_also_converted_and_served_again(tmp_path, name):
    folder = published.fetch(name)
    predict, module = predictor_for(folder / "inference.pdmodel"), hubdesc.load(folder)
    module.save(tmp_path / "converted")
    assert b'File "/' in (folder / "inference.pdmodel").read_bytes()
    assert not any(b'File "/' in data for data in files_in(tmp_path / "converted").values())
    assert hubdesc.verify(tmp_path / "converted").ok

    layers = module.to_layer(), hubdesc.load(tmp_path / "converted").to_layer()
    (spec,) = module.desc.signatures["forward"].inputs
    paddle.jit.save(layers[1], str(tmp_path / "again"), [paddle.static.InputSpec(spec.shape, name="x")])
    predict_again = predictor_for(tmp_path / "again.json")
    by_default = predictor_for(tmp_path / "again.json", optimized=True, onednn=True)
    height, width = OCR_SIZES[name]
    for images in (published.pages(2, height, width), published.pages(1, height, width + 64)):
        wanted = predict({"x": images})
        assert wanted[0].max() > 0.5
        for found in (*(layer(images) for layer in layers), predict_again({"x": images})):
            assert_close(found, wanted)
        assert_close(by_default({"x": images}), wanted, 1e-4)  # oneDNN sums in another order


@each_ocr_model
def test_every_weight_learns_and_every_statistic_moves(name):
    module = hubdesc.load(published.fetch(name))
    layer = module.to_layer()
    layer.train()
    (layer(published.pages(2, *OCR_SIZES[name])) ** 2).mean().backward()
    for key, tensor in layer.state_dict().items():
        if key.endswith(("._mean", "._variance")):
            assert not np.array_equal(tensor, module.weights[key]), key
        else:
            assert np.isfinite(tensor.grad.numpy()).all(), key


def test_lac_matches_the_predictor_and_learns_before_its_decoder():
    folder, lengths = published.fetch("lac"), [5, 9]
    words = np.random.default_rng(0).integers(1, 5000, (14, 1))
    module = hubdesc.load(folder)
    tags = module.to_layer()(hubdesc.Ragged(words, lengths))
    assert_close(tags.data, predictor_for(folder)({"words": words}, lengths), 0)

    layer = module.to_layer(outputs="fc_4.tmp_1")
    layer(hubdesc.Ragged(words, lengths)).data.sum().backward()
    assert set(module.weights) - {name for name, p in layer.named_parameters() if p.grad is not None} == {
        "crfw"
    }


def test_weight_files_without_a_graph():
    folder = published.fetch("jieba_lac_small")
    weights = hubdesc.load(folder).weights
    assert sorted(weights) == sorted(file.name for file in folder.iterdir())
    for name, array in weights.items():
        np.testing.assert_array_equal(array, np.array(paddle.load(str(folder / name))), strict=True)


@pytest.mark.parametrize("net", ["alex", "squeeze", "vgg"])
def test_pickles_of_protocol_2(net):
    file = published.fetch("lpips") / f"{net}.pdparams"
    weights, wanted = hubdesc.load(file).weights, paddle.load(str(file), return_numpy=True)
    assert list(weights) == list(wanted)
    for name, array in weights.items():
        np.testing.assert_array_equal(array, wanted[name], strict=True)
