"""Whichever Paddle is installed, a saved graph computes what its model did."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle.static import InputSpec

from hubdesc.graph.older_kernels import for_kernels_of
from hubdesc.run.runner import Runner
from tests.formats.onnx.corners import as_graph, f32
from tests.run.pir.helpers import Bare, reloaded
from tests.run.test_conventions import CASES

NOTHING = None, None, None
MEANINGS = {
    "round": (("round", f32([0.5, 1.5, -2.5]), 0), [0, 2, -2]),
    "equal": (("equal", f32([1e-9, 0, np.nan]), f32([0, 0, np.nan])), [0, 1, 0]),
    "shrink": (("hardshrink", f32([-0.5, 0.5, 0.4]), 0.5), [-0.5, 0.5, 0]),
    "to one": (
        ("linear_interp", f32([[[1, 2, 3, 4]]]), *NOTHING, "NCHW", -1, -1, 1, (), "linear", False, 0),
        [2.5],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_traced_graph_keeps_the_results_of_the_installed_release(tmp_path, name):
    function, x = CASES[name][0], paddle.to_tensor(np.float32(CASES[name][1]))
    layer = reloaded(Bare(function), tmp_path / "m", [InputSpec(x.shape)])
    np.testing.assert_array_equal(layer(x), function(x))


def test_a_traced_graph_keeps_the_sizes_of_the_installed_release(tmp_path):
    model, x = Bare(lambda x: F.interpolate(x, scale_factor=0.7)), paddle.rand([1, 1, 10, 30])
    layer = reloaded(model, tmp_path / "m", [InputSpec([None, 1, None, None])])
    np.testing.assert_array_equal(layer(x), model(x))


@pytest.mark.parametrize("name", MEANINGS)
def test_the_spelling_for_the_oldest_release_means_the_same(name):
    case, expected = MEANINGS[name]
    graph, _, fed = as_graph(*case)
    program = for_kernels_of(3_000_000, graph.programs["default"]["eval"])
    assert case[0] not in {step.operator for step in program.body.steps}
    (found,) = Runner(program)(list(map(paddle.to_tensor, fed.values())), {}.__getitem__)
    assert found.numpy().ravel().tolist() == expected
