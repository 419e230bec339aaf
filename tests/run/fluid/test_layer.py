"""Modes, flags, inputs and the life of intermediate values."""

import dataclasses
import warnings
import weakref

import numpy as np
import paddle
import pytest

import hubdesc
from benchmarks.fluid_graphs import GraphBuilder
from hubdesc import Ragged
from hubdesc.run import layer as layer_module
from hubdesc.run.kernels import table
from tests.run.fluid.samples import arrays, load

ONES = np.ones((2, 3), "float32")


def mobilenet():
    (image,) = arrays("mobilenet_mini", "classification", "in")
    return load("mobilenet_mini").to_layer(), image


def two_layers():
    """x * first * second, and the name of the variable between the two."""
    graph = GraphBuilder()
    hidden = graph.op(
        "elementwise_mul", {"X": graph.input("x", [-1, 3]), "Y": graph.weight(ONES[0] * 2, "first")}
    )
    output = graph.op("elementwise_mul", {"X": hidden, "Y": graph.weight(ONES[0] * 3, "second")})
    return graph, hidden, output


def test_train_and_eval_switch_dropout_and_batch_norm():
    layer, image = mobilenet()
    statistic = layer.tensor(sorted(layer.statistic_names)[0])
    before, resting = statistic.numpy(), layer(image)[0].numpy()
    assert not layer.training
    assert np.array_equal(layer(image)[0].numpy(), resting)
    assert np.array_equal(statistic.numpy(), before)
    layer.train()
    paddle.seed(0)
    assert not np.allclose(layer(image)[0].numpy(), layer(image)[0].numpy())
    assert not np.allclose(statistic.numpy(), before)


@pytest.mark.parametrize(("kind", "kept"), [("downgrade_in_infer", 1.0), ("upscale_in_train", 4 / 3)])
def test_dropout_in_training_drops_its_share_and_scales_as_declared(kind, kept):
    graph = GraphBuilder()
    x = graph.input("x", [-1])
    layer = graph.layer(graph.op("dropout", {"X": x}, dropout_prob=0.25, dropout_implementation=kind))
    layer.train()
    paddle.seed(0)
    values = layer(np.ones(4000, "float32")).numpy()
    np.testing.assert_allclose(np.unique(values), [0, kept])
    assert (values == 0).mean() == pytest.approx(0.25, abs=0.03)


def test_a_changed_dropout_rate_acts_and_is_saved(tmp_path):
    layer, image = mobilenet()
    (dropout,) = (sublayer for sublayer in layer.sublayers() if isinstance(sublayer, paddle.nn.Dropout))
    before = layer(image)[0].numpy()
    dropout.p = 0.7
    after = layer(image)[0].numpy()
    assert not np.allclose(after, before)
    hubdesc.save(layer, tmp_path / "changed")
    again = hubdesc.load(tmp_path / "changed").to_layer()
    assert again.dropouts[0].p == 0.7
    assert np.array_equal(again(image)[0].numpy(), after)


def test_a_dropout_that_the_graph_cannot_hold_is_not_saved(tmp_path):
    layer, _ = mobilenet()
    layer.dropouts[0] = paddle.nn.Identity()
    with pytest.raises(hubdesc.EncodeError, match=r"dropouts\[0\]"):
        hubdesc.save(layer, tmp_path / "changed")


def test_a_frozen_parameter_can_be_unfrozen():
    (image,) = arrays("resnet_mini", "classification", "in")
    layer = load("resnet_mini").to_layer()
    frozen = [
        p for name, p in layer.named_parameters() if not p.trainable and name not in layer.statistic_names
    ]
    layer(image)[0].sum().backward()
    assert frozen
    assert all(p.grad is None for p in frozen)
    layer.stop_gradients = {}
    for parameter in frozen:
        parameter.trainable = True
    layer(image)[0].sum().backward()
    assert all(p.grad.abs().sum() > 0 for p in frozen)


def test_a_variables_stop_gradient_is_in_force_and_can_be_lifted():
    graph, hidden, output = two_layers()
    layer = graph.layer(output)
    layer.stop_gradients[hidden] = True
    layer(ONES).sum().backward()
    assert layer.tensor("first").grad is None
    assert layer.tensor("second").grad.tolist() == [4, 4, 4]
    layer.stop_gradients[hidden] = False
    layer(ONES).sum().backward()
    assert layer.tensor("first").grad.tolist() == [6, 6, 6]


def test_a_gradient_stopped_at_an_input_is_announced():
    graph, _, output = two_layers()
    layer = graph.layer(output)
    layer.stop_gradients["x"] = True
    x = paddle.to_tensor(ONES, stop_gradient=False)
    with pytest.warns(hubdesc.HubDescWarning, match=r"stop_gradients\['x'\] = False"):
        layer(x).sum().backward()
    assert x.grad is None
    layer.stop_gradients["x"] = False
    with warnings.catch_warnings():
        warnings.simplefilter("error", hubdesc.HubDescWarning)
        layer(x).sum().backward()
    assert x.grad.tolist() == (6 * ONES).tolist()


def test_a_gradient_flows_through_a_loop():
    (x,) = arrays("while_mini", "default", "in")
    layer = load("while_mini").to_layer()
    layer.stop_gradients = {}
    layer(x).sum().backward()
    weight = layer.tensor("cell.w_0")
    start, direction = weight.numpy(), np.cos(np.arange(64, dtype="float32")).reshape(8, 8)

    def moved(distance):
        weight.set_value(start + distance * direction)
        return float(layer(x).sum())

    assert (weight.grad.numpy() * direction).sum() == pytest.approx(
        (moved(1e-3) - moved(-1e-3)) / 2e-3, rel=0.02
    )


def test_inputs_come_as_tensors_or_arrays_by_position_or_alias():
    (words,), (expected,) = (arrays("lac_mini", "lexical_analysis", side) for side in ("in", "out"))
    layer = load("lac_mini").to_layer()
    tensors = Ragged(paddle.to_tensor(words.data), words.lengths)
    for tags in (
        layer(words, signature="lexical_analysis"),
        layer(words=tensors, signature="lexical_analysis"),
    ):
        assert tags.lengths == expected.lengths
        assert np.array_equal(tags.data.numpy(), expected.data)


IDS = np.array([[1], [2], [3]])


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"wrods": Ragged(IDS, [3])}, "no input 'wrods'"),
        ({"words": Ragged(IDS[:, 0], [3])}, "rank 2"),
        ({"words": Ragged(IDS.astype("float32"), [3])}, "dtype int64"),
        ({"words": IDS}, "LoD is missing"),
        ({"words": Ragged(IDS + 10**6, [3])}, "the operator lookup_table"),
        ({"words": Ragged(-IDS, [3])}, "the operator lookup_table"),
    ],
)
def test_a_wrong_input_is_named(named, message):
    with pytest.raises(hubdesc.UsageError, match=message):
        load("lac_mini").to_layer()(signature="emission", **named)


@pytest.mark.parametrize("name", ["lac_mini", "senta_bilstm_mini", "senta_cnn_mini", "senta_bow_mini"])
@pytest.mark.parametrize("recording", [True, False])
def test_empty_sequences_leave_the_others_alone(name, recording):
    module = load(name)
    signature = next(iter(module.desc.signatures))
    layer, (words,) = module.to_layer(), arrays(name, signature, "in")

    def first_output(data, lengths):
        with paddle.set_grad_enabled(recording):
            outputs = layer(Ragged(data, lengths), signature=signature)
        output = outputs[0] if isinstance(outputs, tuple) else outputs
        return output.data.numpy() if isinstance(output, Ragged) else output.numpy()[np.array(lengths) > 0]

    expected = first_output(words.data, words.lengths)
    np.testing.assert_allclose(first_output(words.data, [0, *words.lengths, 0]), expected, atol=1e-6)
    assert len(first_output(words.data[:0], [0, 0])) == 0


@pytest.mark.parametrize("reverse", [False, True])
def test_a_wide_gru_is_the_same_with_and_without_autograd(reverse):
    rng, graph = np.random.default_rng(0), GraphBuilder()
    weight = graph.weight(rng.normal(0, 0.1, (128, 384)).astype("float32"))
    inputs = {"Input": graph.input("x", [-1, 384], lod_level=1), "Weight": weight}
    layer = graph.layer(graph.op("gru", inputs, "Hidden", is_reverse=reverse))
    rows = paddle.to_tensor(rng.normal(0, 1, (384, 60)).astype("float32")).T
    stepped = layer(Ragged(rows, [20, 0, 33, 7])).data.numpy()
    with paddle.no_grad():
        np.testing.assert_allclose(layer(Ragged(rows, [20, 0, 33, 7])).data.numpy(), stepped, atol=1e-5)


def test_an_image_without_proposals_keeps_its_place():
    graph = GraphBuilder()
    inputs = {
        "MultiLevelRois": graph.input("r", [-1, 4], lod_level=1),
        "MultiLevelScores": graph.input("s", [-1, 1]),
    }
    layer = graph.layer(graph.op("collect_fpn_proposals", inputs, "FpnRois", post_nms_topN=2))
    regions = Ragged(np.arange(12, dtype="float32").reshape(3, 4), [1, 1, 1])
    assert layer(regions, np.array([[0.5], [0.1], [0.9]], "float32")).lengths == (1, 0, 1)


def test_each_signature_is_planned_once(monkeypatch):
    planned, runner = [], layer_module.Runner
    monkeypatch.setattr(layer_module, "Runner", lambda *given: planned.append(given) or runner(*given))
    layer, image = mobilenet()
    for signature in ["classification", "feature_map"] * 3:
        layer(image, signature=signature)
    assert len(planned) == 2


def test_dead_values_are_freed_and_needless_ones_never_made(monkeypatch):
    made, alive = [], []

    def tanh(x):
        alive.append(sum(reference() is not None for reference in made))
        result = paddle.tanh(x)
        made.append(weakref.ref(result))
        return result

    monkeypatch.setitem(table._OWN, "tanh", tanh)
    graph = GraphBuilder()
    x = graph.input("x", [-1, 3])
    for _ in range(5):
        graph.op("tanh", {"X": x})
        x = graph.op("tanh", {"X": x})
    graph.layer(x)(ONES)
    assert alive == [0, 1, 1, 1, 1]


def test_an_input_may_lie_in_the_middle_of_the_graph():
    graph, hidden, output = two_layers()
    graph.inputs = [dataclasses.replace(graph.inputs[0], name=hidden)]
    assert graph.layer(output)(ONES).tolist() == (3 * ONES).tolist()


def test_a_variable_overwritten_in_place_leaves_the_callers_tensor_alone():
    graph = GraphBuilder()
    x = graph.input("x", [-1, 3])
    copy = graph.op("assign", {"X": x})
    graph.append("increment", {"X": x}, {"Out": x})
    given = paddle.to_tensor(ONES)
    before, after = graph.layer(copy, x)(given)
    assert (before.sum(), after.sum(), given.sum()) == (6, 12, 6)


def test_an_inner_variable_hides_an_outer_one_of_its_name():
    graph = GraphBuilder()
    x = graph.input("x", [-1, 3])
    shared, result = graph.op("scale", {"X": x}, scale=2.0), graph.op("assign", {"X": x})
    always = graph.op("fill_constant", {}, shape=[1], dtype=0, value=1.0)
    block = graph.enter()
    graph.append("scale", {"X": x}, {"Out": graph.variable(shared)}, scale=5.0)
    graph.append("assign", {"X": shared}, {"Out": result})
    graph.leave()
    graph.append("conditional_block", {"Cond": always}, {}, sub_block=block, is_scalar_condition=True)
    layer = graph.layer(shared, result)
    layer.stop_gradients[f"{shared}@1"] = True
    outer, inner = layer(paddle.to_tensor(ONES, stop_gradient=False))
    assert (outer.mean(), inner.mean()) == (2, 5)
    assert (outer.stop_gradient, inner.stop_gradient) == (False, True)
