"""Cut points and cut graphs, of PaddleHub modules and of exports."""

import numpy as np
import paddle
import pytest

import hubdesc
from benchmarks.fluid_graphs import GraphBuilder
from hubdesc.descriptor.module_desc import ModuleDesc
from hubdesc.descriptor.specs import ParamSpec, Signature, TensorSpec
from hubdesc.graph import cutting
from hubdesc.graph.reading import read_graph, unsupported_in
from hubdesc.run.kernels.common import dense
from hubdesc.run.layer import GraphLayer
from tests.run.fluid.recorded import as_tuple, assert_matches
from tests.run.fluid.samples import EXPECTED, FOLDER, arrays, load

ONES = np.ones((2, 3), "float32")


def described(graph, **signatures):
    """Each signature is the names of its inputs and of its outputs."""
    inputs = {spec.name: spec for spec in graph.inputs}
    return ModuleDesc(
        params={name: ParamSpec(shape=w.shape) for name, w in graph.weights.items()},
        signatures={
            name: Signature(
                inputs=[inputs.get(each, TensorSpec(each, "", (-1, 3))) for each in fed],
                outputs=list(map(TensorSpec, fetched)),
            )
            for name, (fed, fetched) in signatures.items()
        },
    )


def two_towers():
    """tanh(a * left) + b * right, and then an operator that hubdesc lacks."""
    graph = GraphBuilder()
    weight = graph.op("abs", {"X": graph.weight(ONES[0] * -2, "left")})
    scaled = graph.op("elementwise_mul", {"X": graph.input("a", [-1, 3]), "Y": weight})
    graph.op("shape", {"Input": scaled})
    left = graph.op("tanh", {"X": scaled})
    right = graph.op(
        "elementwise_mul", {"X": graph.input("b", [-1, 3]), "Y": graph.weight(ONES[0] * 3, "right")}
    )
    both = graph.op("elementwise_add", {"X": left, "Y": right})
    last = graph.op("custom_nms", {"X": both})
    return graph, [scaled, left, right, both, last]


def cut_points(graph, desc):
    return cutting.cut_points(read_graph(graph, desc), desc)


def cut(graph, desc, outputs):
    return cutting.cut(read_graph(graph, desc), desc, outputs)


def layer_of(graph, desc, outputs):
    smaller, desc = cut(graph.graph(), desc, outputs)
    return GraphLayer(desc, graph.weights, smaller)


def test_the_points_are_what_depends_on_the_inputs_values_in_running_order():
    graph, points = two_towers()
    assert list(cut_points(graph.graph(), described(graph, default=("ab", points[-1:])))) == points


def test_a_cut_keeps_only_its_inputs_tensors_and_operators():
    graph, (_, _, right, _, last) = two_towers()
    layer = layer_of(graph, described(graph, default=("ab", [last])), [right])
    assert list(layer.state_dict()) == ["right"]
    assert layer(b=ONES).tolist() == (3 * ONES).tolist()
    program = read_graph(layer.current_graph(), layer.origin).programs["default"]["eval"]
    assert [step.operator for step in program.body.steps] == ["rows", "multiply", "with_lengths_of"]
    assert (len(program.body.inputs), list(program.tensors), list(program.variables.values())) == (
        1,
        ["right"],
        [right],
    )


def test_a_graph_can_be_cut_before_what_is_unsupported():
    graph, (*_, both, last) = two_towers()
    desc = described(graph, default=("ab", [last]))
    assert unsupported_in(cut(graph.graph(), desc, [last])[0]) == ["custom_nms"]
    np.testing.assert_allclose(layer_of(graph, desc, [both])(ONES, ONES), np.tanh(2 * ONES) + 3, 1e-6)


def test_the_inputs_are_those_of_a_signature_that_reaches_the_points():
    graph, (scaled, left, right, both, _) = two_towers()
    desc = described(graph, default=([scaled], [left]), whole=("a", [left]), other=("b", [right]))

    def inputs(*outputs):
        (signature,) = cut(graph.graph(), desc, outputs)[1].signatures.values()
        return [spec.name for spec in signature.inputs]

    assert (inputs(left), inputs(right), inputs(both)) == ([scaled], ["b"], [scaled, "b"])


def test_what_no_signature_feeds_is_no_point():
    graph, (scaled, left, *_) = two_towers()
    assert list(cut_points(graph.graph(), described(graph, default=("a", [left])))) == [scaled, left]


def test_the_tags_of_a_crf_are_integers_whatever_the_graph_declares():
    graph = GraphBuilder()
    inputs = {"Emission": graph.input("x", [-1, 3]), "Transition": graph.weight(np.ones((5, 3), "float32"))}
    tags = graph.op("scale", {"X": graph.op("crf_decoding", inputs, "ViterbiPath")})
    points = cut_points(graph.graph(), described(graph, default=("x", [tags])))
    assert [spec.dtype for spec in points.values()] == ["int64", "int64"]


@pytest.mark.parametrize("name", [name for name, expected in EXPECTED.items() if expected["signatures"]])
def test_a_module_cut_at_its_outputs_gives_them_also_after_saving(name, tmp_path):
    module = load(name)
    for signature, specs in module.desc.signatures.items():
        layer = module.to_layer(outputs=[spec.name for spec in specs.outputs])
        hubdesc.save(layer, tmp_path / signature)
        saved = hubdesc.load(tmp_path / signature)
        (kept,) = saved.desc.signatures.values()
        given = dict(zip((spec.name for spec in specs.inputs), arrays(name, signature, "in"), strict=True))
        found = saved.to_layer()(*(given[spec.name] for spec in kept.inputs))
        for value, expected in zip(as_tuple(found), arrays(name, signature, "out"), strict=True):
            assert_matches(value, expected)


@pytest.mark.parametrize("name", ["lac_mini", "resnet_mini", "while_mini"])
def test_each_point_alone_is_what_it_is_among_all(name):
    module = load(name)
    points, inputs = module.cut_points, arrays(name, next(iter(module.desc.signatures)), "in")
    together = module.to_layer(outputs=list(points))(*inputs)
    for point, value in list(zip(points, together, strict=True))[::3]:
        assert np.array_equal(dense(module.to_layer(outputs=point)(*inputs)), dense(value))
        assert dense(value).ndim == len(points[point].shape)


def test_a_cut_before_a_decoder_takes_a_gradient():
    module = load("lac_mini")
    (words,) = arrays("lac_mini", "lexical_analysis", "in")
    last = [name for name, spec in module.cut_points.items() if spec.dtype == "float32"]
    (emission,) = module.desc.signatures["emission"].outputs
    layer = module.to_layer(outputs=emission.name)
    paddle.sum(layer(words).data ** 2).backward()
    assert emission.name in last
    assert len(layer.parameters()) == len(module.desc.params) - 1
    assert all(weight.grad is not None for weight in layer.parameters() if weight.trainable)


def test_the_points_need_no_paddle(run_python):
    script = (
        "import sys, hubdesc; points = hubdesc.load(sys.argv[1]).cut_points;"
        "print(len(points) > 5, 'paddle' in sys.modules)"
    )
    assert run_python(script, FOLDER / "while_mini" / "module") == "True False\n"
