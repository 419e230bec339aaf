"""Advice must keep the model's function. Where none does, the error says what the difference looks like."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.vision import models

import hubdesc
from tests.model.models import arrays, group
from tests.model.restoring.test_advice import advice


def refusal(module, model, **options):
    with pytest.raises(hubdesc.MismatchError) as caught:
        module.restore(model, **options)
    return str(caught.value)


def assert_only_described(text, look):
    assert look in text
    assert not any(f"{argument}=" in text for argument in ("rename", "exclude", "resize", "layout"))


def encoder(depth=3, up="up", down="down", inner=16, words=20, classes=2, **more):
    def block():
        further = {name: make() for name, make in more.items()}
        return group(**{up: nn.Linear(8, inner), down: nn.Linear(inner, 8)}, **further)

    blocks = nn.LayerList([block() for _ in range(depth)])
    return group(words=nn.Embedding(words, 8), blocks=blocks, head=nn.Linear(8, classes))


def convolutions(width):
    return nn.Sequential(nn.Conv2D(3, width, 3), nn.BatchNorm2D(width), nn.ReLU(), nn.Conv2D(width, 2, 1))


def linears(*sizes):
    return nn.Sequential(*(nn.Linear(*size) if size else nn.Tanh() for size in sizes))


@pytest.mark.parametrize(
    "build",
    [
        convolutions,
        lambda width: encoder(inner=width),
        lambda width: encoder(inner=width, words=10 * width, classes=width + 1),
        lambda width: linears((4, 4), (4, width), (width, 2)),
        lambda width: group(qkv=nn.Linear(4, 3 * width), out=nn.Linear(width, 4), norm=nn.LayerNorm(4)),
        lambda width: group(words=nn.Embedding(20, width), head=nn.Linear(width, 2)),
    ],
)
@pytest.mark.parametrize(("stored", "own"), [(5, 7), (7, 5)])
def test_pruned_weights_are_neither_resized_nor_excluded(saved, build, stored, own):
    assert_only_described(refusal(saved(build(stored)), build(own)), "pruned")


def test_an_exports_own_layer_has_no_types_to_mistake_for_a_table(saved):
    spec = [paddle.static.InputSpec([None, 4])]
    layer = saved(linears((4, 4), (4, 7), (7, 2)), input_spec=spec).to_layer()
    assert_only_described(refusal(saved(linears((4, 4), (4, 5), (5, 2))), layer), "pruned")


@pytest.mark.parametrize(
    ("stored", "own"),
    [
        ({"key": lambda: nn.Linear(8, 2)}, {"key": lambda: nn.Linear(8, 4)}),
        ({"conv": lambda: nn.Conv1D(8, 8, 3)}, {"conv": lambda: nn.Conv1D(8, 8, 5)}),
        ({"norm": lambda: nn.LayerNorm(8)}, {}),
        ({}, {"norm": lambda: nn.LayerNorm(8)}),
        ({"key": lambda: nn.Linear(8, 8)}, {"key": lambda: nn.Linear(8, 8, bias_attr=False)}),
        ({"qkv": lambda: nn.Linear(8, 24)}, {name: lambda: nn.Linear(8, 8) for name in "qkv"}),
    ],
)
def test_what_differs_inside_the_blocks_is_not_left_out(saved, stored, own):
    assert_only_described(refusal(saved(encoder(**stored)), encoder(**own)), "body")


def test_a_trained_adapter_is_not_dropped(saved):
    tuned = encoder()
    tuned.head.lora_A = tuned.head.create_parameter([8, 1])
    assert_only_described(refusal(saved(tuned), encoder()), "body")


def test_an_encoder_that_the_file_lacks_is_not_left_random(saved):
    model = encoder()
    del model.head
    assert_only_described(refusal(saved(group(words=nn.Embedding(20, 8))), model), "body")


@pytest.mark.parametrize(("stored", "own"), [(2, 3), (3, 2)])
def test_another_depth(saved, stored, own):
    assert_only_described(refusal(saved(encoder(stored)), encoder(own)), "further blocks")


def test_many_blocks_under_other_names_are_not_excluded(saved):
    text = refusal(saved(encoder(12)), encoder(12, "linear1", "linear2"))
    assert_only_described(text, "other names for the same blocks")


@pytest.mark.parametrize("layout", [None, "torch"])
def test_a_few_blocks_under_other_names_stay_in_their_places(saved, values_only, layout):
    source, model = encoder(), encoder(up="linear1", down="linear2")
    turned = {name: a if name == "words.weight" else a.T.copy() for name, a in arrays(source).items()}
    module = values_only(turned, layout="torch") if layout else saved(source)
    assert list(advice(module, model, layout=layout)[0]) == ["rename"]
    for ours, theirs in zip(model.parameters(), source.parameters(), strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


def square(*names):
    return group(**{name: nn.Linear(4, 4) for name in names})


@pytest.mark.parametrize(
    ("source", "model"),
    [
        (lambda: square("query", "key", "value"), lambda: square("v", "k", "q")),
        (lambda: square("0", "1", "2"), lambda: square("conv1", "conv2", "conv3")),
        (lambda: square("0", "1", "2"), lambda: square("0", "2", "4")),
        (lambda: group(a=square("0", "1", "2")), lambda: group(b=square("0", "2", "4"))),
        (lambda: square("layer1", "layer2"), lambda: square("layer2", "layer3")),
    ],
)
def test_layers_that_only_their_names_tell_apart_are_not_paired(saved, source, model):
    assert_only_described(refusal(saved(source()), model()), "other names for the same blocks")


def test_a_layer_that_its_shape_identifies_may_change_its_number(saved):
    found, _ = advice(saved(linears((4, 8), (8, 2))), linears((4, 8), None, (8, 2)))
    assert found == {"rename": {"1": "2"}}


def test_a_transposed_head_that_is_no_linear(values_only):
    stored = {"body.weight": np.ones((16, 8), "float32"), "lm_head.weight": np.ones((50, 16), "float32")}
    model = group(body=nn.Linear(8, 16, bias_attr=False), lm_head=nn.Layer())
    model.lm_head.weight = model.lm_head.create_parameter([16, 50])
    assert_only_described(refusal(values_only(stored, layout="torch"), model, layout="torch"), "transposed")


def test_one_odd_matrix_does_not_turn_the_square_ones(saved, values_only):
    def build(*shape):
        return group(a=nn.Linear(4, 4), b=nn.Linear(*shape, bias_attr=False))

    assert_only_described(refusal(saved(build(4, 2)), build(2, 4)), "transposed")
    marked = values_only(arrays(build(4, 2)), layout="torch")
    assert_only_described(refusal(marked, build(4, 2), layout="torch"), "transposed")


def test_pytorchs_file_with_paddles_matrices_throughout(values_only):
    module = values_only(arrays(encoder()), layout="torch")
    assert advice(module, encoder(), layout="torch")[0] == {"layout": "paddle"}


def test_a_grown_vocabulary_with_its_head(saved):
    source, model = encoder(words=20, classes=20), encoder(words=25, classes=25)
    assert advice(saved(source), model)[0] == {"resize": ["words", "head"]}
    assert model.words.weight[:20].equal_all(source.words.weight)


def test_heads_that_are_new_or_gone(saved):
    model = encoder()
    del model.head
    assert advice(saved(encoder()), model)[0] == {"exclude": "head"}
    model.tagger = linears((8, 30), None, (30, 5))
    assert advice(saved(encoder()), model)[0] == {"exclude": ["tagger", "head"]}
    wider = group(body=nn.Linear(4, 4), last=nn.Linear(16, 2))
    found, _ = advice(saved(group(body=nn.Linear(4, 4), last=nn.Linear(8, 3))), wider)
    assert found == {"exclude": "last"}


def test_a_resnet_as_a_classifier_and_as_a_backbone(saved):
    module = saved(models.resnet18())
    assert advice(module, models.resnet18(num_classes=3))[0] == {"exclude": "fc"}
    detector = group(backbone=models.resnet18(num_classes=0), neck=convolutions(4), boxes=nn.Conv2D(2, 6, 1))
    assert advice(module, detector)[0] == {"rename": {"": "backbone"}, "exclude": ["neck", "boxes", "fc"]}
    assert_only_described(refusal(module, models.resnet34()), "further blocks")


@pytest.mark.parametrize(
    ("outputs", "options"), [(6, {"strict": False}), (3, {"exclude": "1"}), (6, {"resize": "1"})]
)
def test_a_square_matrix_does_not_pass_when_what_shows_the_layout_is_left_out(values_only, outputs, options):
    stored = {name: array.T.copy() for name, array in arrays(linears((4, 4), (4, 6))).items()}
    module, model = values_only(stored), linears((4, 4), (4, outputs))
    assert 'layout="torch"' in refusal(module, model, **options)
    module.restore(model, layout="torch", **options)
    np.testing.assert_array_equal(model[0].weight, stored["0.weight"].T)
    values_only(arrays(linears((4, 4), (4, 6)))).restore(model, **options)


def test_the_square_matrices_are_named_beside_a_transposed_one(values_only):
    def matrices():
        layers = [nn.Layer(), nn.Layer()]
        for layer, shape in zip(layers, ([4, 4], [4, 6]), strict=True):
            layer.weight = layer.create_parameter(shape)
        return nn.Sequential(*layers)

    module = values_only({name: array.T.copy() for name, array in arrays(matrices()).items()})
    assert "'0.weight' looks alike but square" in refusal(module, matrices(), layout="torch")


def test_a_last_layer_is_no_new_head_if_its_weight_fits(values_only):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4))
    stored = {name: array for name, array in arrays(model).items() if "._" not in name}
    assert_only_described(refusal(values_only(stored), model), "network's body")


def test_a_pruning_mask_is_not_advised_away(values_only):
    model = linears((4, 4), (4, 2))
    module = values_only({**arrays(model), "0.weight_mask": np.eye(4, dtype="float32")})
    assert_only_described(refusal(module, model), "network's body")


def test_no_argument_is_said_to_reconcile_tied_names_with_different_values(saved):
    model = linears((4, 4), (4, 4), (4, 2))
    module = saved(model)
    model[1].weight = model[0].weight
    assert "would fit" not in refusal(module, model)


@pytest.mark.parametrize("name", ["words", "norm"])
def test_a_stored_layer_that_feeds_those_which_fit_is_not_left_out(saved, name):
    def build():
        parts = encoder(words=4)
        return group(
            words=parts.words,
            blocks=parts.blocks,
            norm=nn.LayerNorm(8),
            pooler=nn.Linear(8, 8),
            head=parts.head,
        )

    module, model = saved(build()), build()
    del model.pooler
    assert advice(module, model)[0] == {"exclude": "pooler"}
    delattr(model, name)
    assert_only_described(refusal(module, model), "body")


def test_a_norm_that_is_made_of_buffers_is_not_left_out(saved):
    def frozen_norm():
        layer = nn.Layer()
        for key in ("weight", "bias", "_mean", "_variance"):
            layer.register_buffer(key, paddle.ones([8]))
        return layer

    assert_only_described(refusal(saved(encoder(norm=frozen_norm)), encoder()), "body")
    assert_only_described(refusal(saved(encoder()), encoder(norm=frozen_norm)), "body")


def test_a_table_of_distances_is_not_resized(saved):
    source, model = (encoder(relative_bias=lambda rows=rows: nn.Embedding(rows, 2)) for rows in (7, 11))
    assert_only_described(refusal(saved(source), model), "Build the model")
