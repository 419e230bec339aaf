"""What the recordings cannot show of Paddle 2's graphs: other releases, modes and wrong inputs."""

from dataclasses import replace

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

import hubdesc
from benchmarks.fluid_graphs import GraphBuilder
from hubdesc.wire import fluid_pb2
from tests.run.fluid.recorded import RECORDINGS, as_tuple, assert_matches
from tests.run.fluid.test_export import predictor_of


def recorded(name, train=False):
    return next(case for case in RECORDINGS if case.is_export and (case.name, case.train) == (name, train))


def changed(case, change=lambda block: None, version=2006002):
    """The layer and the inputs of a case whose first block is changed, or that another release wrote."""
    program = fluid_pb2.ProgramDesc.FromString(case.program)
    change(program.blocks[0])
    writer = fluid_pb2.Writer(version={"version": version}, op_version_map=b"")
    return case.layer(program.SerializeToString() + writer.SerializeToString())


def declare_one_axis(block):
    for variable in block.vars:
        dims = variable.type.lod_tensor.tensor.dims
        dims[:] = dims or [1]


@pytest.mark.parametrize("version", [0, 2004002, 2006002])
def test_the_declared_rank_decides_whether_a_result_has_axes(version):
    layer, fed = changed(recorded("two_without_axes"), version=version)
    assert layer(**fed).shape == [2]
    layer, fed = changed(recorded("two_without_axes"), declare_one_axis, version)
    assert layer(**fed).shape == [2, 1]


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("floor_divide", 2004002, [3, -3, -3, 3, -2]),
        ("floor_divide", 2005001, [3, -4, -4, 3, -2]),
        ("round", 3003001, [-np.inf, -2, 0, 0, 0, 2, 2, 7, np.inf, np.nan]),
    ],
)
def test_rounding_follows_the_release_that_wrote_the_graph(name, version, expected):
    layer, fed = changed(recorded(name), version=version)
    np.testing.assert_array_equal(layer(**fed), expected)


@pytest.mark.parametrize(("version", "dtype"), [(2000000, "int32"), (2006002, "int64")])
def test_a_sum_that_is_declared_as_int32(version, dtype):
    def as_int32(block):
        for variable in block.vars:
            if variable.type.HasField("lod_tensor"):
                variable.type.lod_tensor.tensor.data_type = 2
        for op in block.ops:
            if op.type == "dist":
                op.type = "reduce_sum"
                op.ClearField("attrs")
                del op.inputs[1]

    case = recorded("dist")
    case = replace(case, inputs={name: x.astype("int32") for name, x in case.inputs.items()})
    layer, fed = changed(case, as_int32, version)
    assert layer(**fed).numpy().dtype == dtype


def statistics_of(layer):
    return [layer.tensor(name).tolist() for name in sorted(layer.statistic_names)]


def test_a_synchronized_norm_is_a_batch_norm():
    def synchronize(block):
        next(op for op in block.ops if op.type == "batch_norm").type = "sync_batch_norm"

    case = recorded("batch_norm", train=True)
    layer, fed = changed(case, synchronize)
    before = statistics_of(layer)
    assert_matches(layer(**fed), *case.outputs.values())
    assert statistics_of(layer) != before


def test_a_frozen_norm_holds_its_statistics_in_train_mode():
    case = recorded("batch_norm")
    layer, fed = case.layer()
    before = statistics_of(layer)
    hubdesc.select(layer).freeze()
    layer.train()
    assert_matches(layer(**fed), *case.outputs.values())
    assert statistics_of(layer) == before
    hubdesc.select(layer).unfreeze()
    layer(**fed)
    assert statistics_of(layer) != before


def test_a_norm_that_asks_for_the_batchs_statistics_has_them_in_eval_mode():
    def ask(block):
        for attr in (attr for op in block.ops for attr in op.attrs):
            attr.b = {"use_global_stats": False, "trainable_statistics": True}.get(attr.name, attr.b)

    case = recorded("batch_norm", train=True)
    layer, fed = changed(replace(case, train=False), ask)
    before = statistics_of(layer)
    assert_matches(layer(**fed), *case.outputs.values())
    assert statistics_of(layer) == before


def test_the_dropout_inside_an_rnn_can_be_set_and_is_saved(tmp_path):
    case = recorded("lstm")
    layer, fed = case.layer()
    (dropout,) = layer.dropouts
    dropout.p = 0.5
    hubdesc.save(layer, tmp_path / "saved")
    layer = hubdesc.load(tmp_path / "saved").to_layer()
    assert layer.dropouts[0].p == 0.5
    assert_matches(layer(**fed)[0], next(iter(case.outputs.values())))
    layer.train()
    assert not np.allclose(layer(**fed)[0], layer(**fed)[0])


def test_the_parameters_of_a_first_instance_norm_take_their_gradients():
    case = recorded("instance_norm")
    layer, fed = case.layer()
    output = layer(**fed)
    (output * paddle.cos(paddle.arange(32.0)).reshape(output.shape)).sum().backward()
    for name, parameter in layer.named_parameters():
        assert_matches(parameter.grad, case.gradients[name])


def test_a_gradient_passes_the_quantizers():
    layer, fed = recorded("quantize").layer()
    x = paddle.to_tensor(fed["x0"], stop_gradient=False)
    layer(x)[0].sum().backward()
    np.testing.assert_allclose(x.grad, np.ones(x.shape), 1e-6)


@pytest.mark.parametrize(
    ("kind", "attrs", "mean", "deviation"),
    [
        ("gaussian_random", {"mean": 3.0, "std": 2.0}, 3, 2),
        ("uniform_random", {"min": 1.0, "max": 7.0}, 4, 3**0.5),
        ("randint", {"low": 1, "high": 3}, 1.5, 0.5),
    ],
)
def test_random_numbers_have_their_distribution(kind, attrs, mean, deviation):
    graph = GraphBuilder()
    paddle.seed(0)
    values = graph.layer(graph.op(kind, {}, shape=[10_000], **attrs))().numpy()
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), rel=0.03)


@pytest.mark.parametrize("kind", ["elementwise_add", "elementwise_mul"])
@pytest.mark.parametrize("shape", [[1], [1, 1, 1, 1], [1, 3, 1]])
def test_a_small_operand_acts_the_same_with_and_without_autograd(kind, shape):
    rng, graph = np.random.default_rng(0), GraphBuilder()
    x, y = (rng.normal(0, 1, each).astype("float32") for each in ([2, 3, 4], shape))
    layer = graph.layer(graph.op(kind, {"X": graph.input("x", [-1, 3, 4]), "Y": graph.weight(y)}))
    expected = x + y if kind == "elementwise_add" else x * y
    assert not layer(x).stop_gradient
    with paddle.no_grad():
        np.testing.assert_array_equal(layer(x).numpy(), expected, strict=True)


@pytest.mark.parametrize(
    ("name", "wrong", "cause"),
    [
        ("gather_nd", {"x1": np.array([[2, 4]])}, "out of range"),
        ("scatter", {"x1": np.array([0, -9])}, "out of range"),
        ("take_along_axis", {"x1": np.array([[0], [9], [0]])}, "out of range"),
        ("gru", {"x1": np.int32([4, 1])}, "a length"),
        ("lstm", {"x0": np.ones((2, 3, 5), "float32")}, "do not fit"),
        ("nms3", {"x0": np.ones((2, 5, 4), "float32")}, "do not fit"),
        ("roi_align", {"x2": np.int32([1, 5])}, "do not divide"),
        ("deformable", {"x0": np.ones((2, 2, 4, 5), "float32")}, "another size"),
        ("concat_computed", {"x1": np.int32([0, 1])}, "one number"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is declared as")
def test_inputs_that_a_kernel_cannot_take_are_an_error(name, wrong, cause):
    layer, fed = recorded(name).layer()
    with pytest.raises(hubdesc.UsageError, match=cause):
        layer(**{**fed, **wrong})


@pytest.mark.skipif(paddle.__version__.startswith("3.0."), reason="its predictor needs a graph with weights")
@pytest.mark.filterwarnings("ignore:no variable in your model")
@pytest.mark.parametrize("name", ["branches", "filled_until"])
def test_control_flow_is_served_for_any_input(name, tmp_path):
    layer, fed = recorded(name).layer()
    predict = predictor_of(layer, [InputSpec([None, fed["x0"].shape[1]])], tmp_path)
    for x in (fed["x0"], -fed["x0"], np.abs(fed["x0"][1:])):
        for found, expected in zip(predict(x), as_tuple(layer(x)), strict=True):
            assert_matches(found, expected.numpy())
