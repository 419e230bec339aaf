"""paddle.jit.save of a loaded layer, run by Paddle's predictor."""

import gc
import weakref

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

import hubdesc
from benchmarks.fluid_graphs import GraphBuilder
from hubdesc.graph.fluid.source import parse_graph
from hubdesc.graph.fluid.support import CONTROL_FLOW
from hubdesc.run.kernels.common import dense
from tests.run.fluid.recorded import RECORDINGS, as_tuple, assert_matches
from tests.run.fluid.samples import EXPECTED, arrays, load

DENSE_SAMPLES = [name for name, e in EXPECTED.items() if not e["lod"] and e["num_blocks"] == 1]
BATCHED = {"X", "X0", "X1", "X2", "Input", "Ids", "Image", "ImgSize"}


def predictor_of(layer, specs, folder):
    paddle.jit.save(layer, str(folder / "model"), specs)
    weights = folder / "model.pdiparams"
    config = paddle.inference.Config(str(folder / "model.json"), str(weights))
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)
    return lambda *inputs: [output.numpy() for output in predictor.run(list(map(paddle.to_tensor, inputs)))]


def dynamic_batch(array, name):
    return InputSpec([None, *array.shape[1:]], array.dtype.name, name)


class Features(paddle.nn.Layer):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    def forward(self, image):
        return self.backbone(image=image, signature="feature_map")


@pytest.mark.parametrize("name", DENSE_SAMPLES)
def test_a_sample_is_served_at_any_batch_size(name, tmp_path):
    module = load(name)
    layer = module.to_layer()
    signature = module.desc.default_signature or (
        "default" if len(module.desc.signatures) > 1 else next(iter(module.desc.signatures))
    )
    inputs, expected = arrays(name, signature, "in"), arrays(name, signature, "out")
    specs = [dynamic_batch(array, f"in{i}") for i, array in enumerate(inputs)]
    predict = predictor_of(layer, specs, tmp_path)
    for rows in (slice(None), slice(1)):
        for found, wanted in zip(predict(*(array[rows] for array in inputs)), expected, strict=True):
            assert_matches(found, wanted[rows])
    assert_matches(as_tuple(layer(*inputs, signature=signature))[0], expected[0])


def test_another_signature_is_served_from_inside_a_model(tmp_path):
    (image,), (expected,) = (arrays("resnet_mini", "feature_map", side) for side in ("in", "out"))
    predict = predictor_of(
        Features(load("resnet_mini").to_layer()), [dynamic_batch(image, "image")], tmp_path
    )
    assert_matches(predict(image)[0], expected)


def test_a_resized_convolution_is_served(tmp_path):
    rng, graph = np.random.default_rng(0), GraphBuilder()
    weight = graph.weight(rng.normal(0, 1, (2, 3, 1, 1)).astype("float32"))
    maps = graph.op("conv2d", {"Input": graph.input("image", [-1, 3, -1, -1]), "Filter": weight}, "Output")
    layer = graph.layer(graph.op("bilinear_interp", {"X": maps}, scale=2.5))
    image = rng.normal(0, 1, (2, 3, 4, 5)).astype("float32")
    predict = predictor_of(layer, [InputSpec([None, 3, None, None])], tmp_path)
    assert_matches(predict(image)[0], layer(image).numpy())


@pytest.mark.parametrize("kind", ["elementwise_div", "norm"])
def test_a_dividend_that_is_used_again_is_served_unharmed(kind, tmp_path):
    graph = GraphBuilder()
    x = graph.op("tanh", {"X": graph.input("x", [-1, 3])})
    divisor = graph.op(
        "elementwise_mul", {"X": graph.op("exp", {"X": x}), "Y": graph.weight(np.float32([2]))}
    )
    divided = graph.op(kind, {"X": x} if kind == "norm" else {"X": x, "Y": divisor}, axis=-1)
    layer = graph.layer(graph.op("sum", {"X": [divided, x, divisor]}))
    rows = np.float32([[1, 2, 3], [-1, 0.5, 0]])
    assert_matches(predictor_of(layer, [InputSpec([None, 3])], tmp_path)(rows)[0], layer(rows).numpy())


def test_a_loop_of_paddle_1_is_served(tmp_path):
    (x,), (expected,) = (arrays("while_mini", "default", side) for side in ("in", "out"))
    predict = predictor_of(load("while_mini").to_layer(), [InputSpec([None, 6])], tmp_path)
    assert_matches(predict(x)[0], expected)


class Watched(Features):
    def forward(self, x):
        self.program = weakref.ref(paddle.static.default_main_program())
        return self.backbone(x)


def test_a_refused_export_does_not_free_what_paddle_still_points_to(tmp_path):
    # Paddle keeps the values of a failed trace by its program's address; a later trace there would crash.
    case = next(case for case in RECORDINGS if case.name == "collected")
    layer, fed = case.layer()
    model = Watched(layer)
    with pytest.raises(hubdesc.UnsupportedError):
        paddle.jit.save(model, str(tmp_path / "model"), input_specs(case, fed))
    program = model.program
    del model, layer
    gc.collect()
    assert program() is not None


def is_dense(case):
    plain = all(dense(value) is value for value in (*case.inputs.values(), *case.outputs.values()))
    return plain and case.inputs and not case.train and (case.is_export or not case.operators & CONTROL_FLOW)


def is_refused(case):
    """These use NumPy or a list, or depend on a value or a size that a trace does not know."""
    return case.name in ("collected", "crf_decoding") or (case.name == "squeeze2" and not case.given)


def each(condition):
    cases = [case for case in RECORDINGS if is_dense(case) and condition(case)]
    # In a trace Paddle declares a rank as a float, and fails on whatever reads it.
    cases = [case for case in cases if "matrix_rank" not in case.operators]
    if paddle.__version__.startswith("3.0."):
        cases = [case for case in cases if "matrix_rank_atol_rtol" not in case.operators]
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.id)


def input_specs(case, fed):
    if case.is_export:
        declared = parse_graph(case.program).blocks[0].variables
        return [InputSpec(declared[name].shape, array.dtype.name, name) for name, array in fed.items()]
    return [
        dynamic_batch(array, name) if name in BATCHED else InputSpec.from_numpy(array, name)
        for name, array in fed.items()
    ]


def run_traced(case):
    layer, fed = case.layer()
    traced = paddle.jit.to_static(layer, input_spec=input_specs(case, fed), full_graph=True, backend=None)
    with paddle.no_grad():
        return as_tuple(traced(*map(paddle.to_tensor, fed.values())))


@pytest.mark.filterwarnings("ignore:When input shape is dynamic")
@each(lambda case: not is_refused(case))
def test_an_operator_traced_with_a_dynamic_batch_gives_the_recorded_values(case):
    for found, expected in zip(run_traced(case), case.outputs.values(), strict=True):
        assert_matches(found, expected)


@each(is_refused)
def test_an_operator_that_cannot_be_traced_says_so(case):
    with pytest.raises(hubdesc.UnsupportedError, match="(?s)the operator .*cannot be exported"):
        run_traced(case)


@pytest.mark.skipif(paddle.__version__.startswith("3.0."), reason="its predictor needs a graph with weights")
@each(lambda case: case.name in ("increment", "split", "mul"))
def test_known_faults_of_the_predictor_are_avoided(case, tmp_path):
    layer, fed = case.layer()
    outputs = predictor_of(layer, input_specs(case, fed), tmp_path)(*fed.values())
    for found, expected in zip(outputs, case.outputs.values(), strict=True):
        assert_matches(found, expected)
