"""One model behaves the same as a .pdmodel and as a .json."""

import numpy as np
import paddle
import pytest

import hubdesc
from benchmarks.predictor import predictor_for
from tests.formats.exported.samples import EXPORTS, GRAPH

each_release = pytest.mark.parametrize("release", ["2.6", "3.3"])
IMAGES = np.random.default_rng(0).normal(size=(2, 3, 16, 16)).astype("float32")


def classifier(release):
    return hubdesc.load(EXPORTS / release / "classifier")


@each_release
def test_it_takes_the_sizes_that_the_predictor_takes(release):
    if release == "3.3" and paddle.__version__ < "3.3":
        pytest.skip("an older predictor cannot read the file")
    images = np.random.default_rng(0).normal(size=(2, 3, 24, 20)).astype("float32")
    expected = predictor_for(EXPORTS / release / "classifier" / GRAPH[release])({"image": images})
    with pytest.warns(hubdesc.HubDescWarning, match=r"is declared as \[-1, 3, 16, 16\]"):
        found = classifier(release).to_layer()(images)
    np.testing.assert_allclose(found[0], expected[0], atol=1e-5)


def test_both_train_alike():
    results = []
    for release in ("2.6", "3.3"):
        layer = classifier(release).to_layer()
        classifier("2.6").restore(layer, match="internal", attributes=False)
        layer.train()
        paddle.seed(0)
        output = layer(IMAGES)[0]
        statistics = sorted(layer.tensor(name).tolist() for name in layer.statistic_names)
        results.append((output.numpy(), statistics, [(d.p, d.mode) for d in layer.dropouts]))
    (old, *old_state), (new, *new_state) = results
    np.testing.assert_allclose(old, new, atol=1e-6)
    assert old_state == new_state


@each_release
def test_a_cut_layer_is_saved_as_the_one_graph(release, tmp_path):
    module = classifier(release)
    layer = module.to_layer(outputs=list(module.cut_points)[3])
    hubdesc.save(layer, tmp_path / "cut")
    assert [file.name for file in (tmp_path / "cut").glob("graph-*/*")] == ["graph.json"]
    assert hubdesc.load(tmp_path / "cut").to_layer()(IMAGES).tolist() == layer(IMAGES).tolist()


@each_release
def test_neither_takes_sequences(release):
    with pytest.raises(hubdesc.UsageError, match="not a Ragged"):
        classifier(release).to_layer()(hubdesc.Ragged(IMAGES, [2]))
