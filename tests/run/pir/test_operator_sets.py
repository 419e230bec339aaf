"""Each operator still gives the result that it gave when its set was released."""

import functools
import json

import numpy as np
import paddle
import pytest

import hubdesc
from hubdesc.graph.operators import OPERATORS
from hubdesc.graph.program import all_steps
from hubdesc.graph.stored import read_stored
from hubdesc.run.internals import operator_dtype
from hubdesc.run.kernels import table
from hubdesc.run.kernels.stand_ins import STAND_INS
from tests.examples import FORMAT_1
from tests.run.fluid.recorded import RECORDINGS
from tests.run.pir.helpers import Function, assert_behaves_alike, random_tensor, reloaded
from tests.run.pir.operator_sets.added import ADDED
from tests.run.pir.operator_sets.running import as_rows, run

SAMPLES = {1: FORMAT_1 / "operators", 2: FORMAT_1.parent / "operator-set-2"}
RESULTS = {n: json.loads((folder / "results.json").read_text("utf-8")) for n, folder in SAMPLES.items()}
# The sign of a vector in these factorizations is the linear algebra library's choice.
UP_TO_SIGN = ("eig", "eigh", "qr", "svd")


def _softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def _depthwise(image, weight, bias):
    padded = np.pad(image[0], [(0, 0), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 3), axis=(1, 2))[:, ::2, :, :, ::2]
    return [np.einsum("chwij,cij->chw", windows, weight[:, 0])[None] + bias[:, None, None]]


# Release 1 could run these only on a GPU, so its sample has no result for them.
BY_DEFINITION = {
    "depthwise_conv2d_bias": _depthwise,
    "fused_softmax_mask_upper_triangle": lambda x: [_softmax(np.where(np.tri(3), x, -np.inf))],
    "max_with_index": lambda x: [x.max(1, keepdims=True), x.argmax(1, keepdims=True)],
    "min_with_index": lambda x: [x.min(1, keepdims=True), x.argmin(1, keepdims=True)],
    "rms_norm": lambda x, scale: [x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-3) * scale],
}


@functools.cache
def sample(number):
    with np.load(SAMPLES[number] / "inputs.npz") as inputs:
        return hubdesc.load(SAMPLES[number] / "module").to_layer(), dict(inputs)


def assert_gives_its_result(layer, number, name):
    signature = layer.origin.signatures[name]
    arrays = run(layer, name, signature.inputs, sample(number)[1])
    assert [(a.shape, a.dtype.name) for a in arrays] == [(s.shape, s.dtype) for s in signature.outputs]
    for got, wanted in zip(as_rows(arrays), RESULTS[number][name], strict=True):
        pair = np.abs([got, wanted]) if name in UP_TO_SIGN else (got, wanted)
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("number", "name"), [(n, name) for n, results in RESULTS.items() for name in results]
)
def test_an_operator_gives_its_stored_result(number, name):
    if paddle.__version__.startswith("3.0.") and name.startswith(("round", "matrix_rank")):
        pytest.skip("Paddle 3.0 rounds ties away from zero, and gives ranks as int32")
    assert_gives_its_result(sample(number)[0], number, name)


@pytest.mark.parametrize("name", BY_DEFINITION)
def test_an_operator_that_needed_a_gpu(name):
    layer, inputs = sample(1)
    specs = layer.origin.signatures[name].inputs
    expected = BY_DEFINITION[name](*(inputs[spec.name] for spec in specs))
    for got, wanted in zip(run(layer, name, specs, inputs), expected, strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


def operators_in(graph):
    return {step.operator for program in graph.each_program() for step in all_steps(program.body)}


def test_no_operator_lacks_a_result():
    first, second = (read_stored(sample(number)[0].current_graph()) for number in SAMPLES)
    assert first.programs.keys() == {*RESULTS[1], *BY_DEFINITION}
    assert second.programs.keys() == RESULTS[2].keys()
    assert len(operators_in(first)) == 337
    recorded = set().union(*(operators_in(case.graph()) for case in RECORDINGS))
    tested = operators_in(first) | operators_in(second) | recorded | ADDED.keys()
    assert tested == OPERATORS.keys() - {"fail", "unsupported"}, "give a new operator a line in added.py"


@pytest.mark.parametrize("name", ADDED)
def test_an_operator_that_no_sample_holds_yet(tmp_path, name):
    paddle.seed(0)
    model = Function(ADDED[name])
    layer = reloaded(model, tmp_path / "m")
    assert name in operators_in(read_stored(layer.current_graph()))
    assert_behaves_alike(layer, model, random_tensor(5, 4))


def test_the_stand_ins_for_an_older_paddle_give_the_same_results(monkeypatch):
    installed = table.operator_function
    monkeypatch.setattr(
        table, "operator_function", lambda name: None if name in STAND_INS else installed(name)
    )
    for number, folder in SAMPLES.items():
        layer = hubdesc.load(folder / "module").to_layer()
        for name in STAND_INS.keys() & RESULTS[number].keys():
            assert_gives_its_result(layer, number, name)


@pytest.mark.parametrize("dtype", [None, "float64"])
def test_the_stand_in_for_nansum_gives_the_dtype_that_is_asked_for(dtype):
    total = STAND_INS["nansum"](paddle.to_tensor([1.0, float("nan"), 3.0]), [], operator_dtype(dtype), False)
    assert (total.item(), total.numpy().dtype) == (4, dtype or "float32")


@pytest.mark.parametrize("correction, expected", [(1.0, 0.5), (2.0, float("inf")), (3.0, 0.0)])
def test_the_stand_in_for_var_is_never_negative(correction, expected):
    """The numbers are those of Paddle 3.3.1."""
    assert STAND_INS["var"](paddle.to_tensor([1.0, 2.0]), [], False, True, correction).item() == expected
