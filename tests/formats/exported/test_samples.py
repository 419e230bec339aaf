"""The sample exports as layers, against their source classes and Paddle's predictor."""

import numpy as np
import paddle
import pytest

import hubdesc
from benchmarks.predictor import predictor_for
from tests.formats.exported.make_samples import NETS as SOURCES
from tests.formats.exported.samples import (
    EXPORTS,
    assert_close,
    each_net,
    each_release,
    recorded,
    source_names,
)


def load(release, net):
    return hubdesc.load(EXPORTS / release / net)


def by_source_key(module, layer, release, net):
    """The layer's tensors, under their keys in the source class."""
    stored = {internal: name for name, internal in module.desc.internal_names.items()}
    state = layer.state_dict()
    return {key: state[stored[internal]] for key, internal in source_names(release, net)[0].items()}


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


@each_release
@each_net
def test_eval_mode_matches_at_each_size_also_after_converting_and_saving(tmp_path, release, net):
    module = load(release, net)
    module.save(tmp_path / "converted")
    hubdesc.save(module.to_layer(), tmp_path / "saved")
    assert hubdesc.load(tmp_path / "converted").desc == module.desc
    for each in (module, hubdesc.load(tmp_path / "converted"), hubdesc.load(tmp_path / "saved")):
        layer = each.to_layer()
        for size in ("", "alt_"):
            inputs, outputs = recorded(release, net, size + "in_"), recorded(release, net, size + "out_")
            assert_close(layer(**inputs), outputs.values())
            assert_close(layer(*inputs.values()), outputs.values())


@each_release
@each_net
def test_train_mode_has_the_gradients_and_statistics_of_the_source_class(release, net):
    module = load(release, net)
    layer = module.to_layer()
    tensors = by_source_key(module, layer, release, net)
    for dropout in layer.dropouts:
        dropout.p = 0
    if net == "classifier":  # no export tells which norm its author held
        held = [name for name, tensor in layer.state_dict().items() if tensor is tensors["held._mean"]]
        hubdesc.select(layer, *held).freeze()
    layer.train()
    outputs = as_tuple(layer(**recorded(release, net, "in_")))
    assert_close(outputs, recorded(release, net, "train_out_").values())

    sum((out**2).mean() for out in outputs if out.dtype == paddle.float32).backward()
    gradients = recorded(release, net, "grad_")
    assert {key for key, tensor in tensors.items() if tensor.grad is not None} == set(gradients)
    for key, gradient in gradients.items():
        np.testing.assert_allclose(tensors[key].grad, gradient, rtol=1e-4, atol=1e-7, err_msg=key)
    for key, statistic in recorded(release, net, "after_").items():
        np.testing.assert_allclose(tensors[key], statistic, rtol=1e-5, atol=1e-7, err_msg=key)


@each_release
@pytest.mark.parametrize("net", ["classifier", "encoder", "tagger"])
def test_dropout_drops_in_train_mode_only(release, net):
    layer, inputs = load(release, net).to_layer(), recorded(release, net, "in_")

    def two_calls_agree():
        return np.array_equal(*(as_tuple(layer(**inputs))[0] for _ in range(2)))

    assert two_calls_agree()
    layer.train()
    assert not two_calls_agree()


@each_release
@each_net
def test_the_weights_go_back_into_their_class(release, net):
    model, source = SOURCES[net][0](), hubdesc.load(EXPORTS / release / net / "source.pdparams").weights
    load(release, net).restore(model, match="internal")
    for key, tensor in model.state_dict().items():
        np.testing.assert_array_equal(tensor, source[key], err_msg=key)


@each_net
def test_with_an_info_file_they_go_back_by_name(net):
    model = SOURCES[net][0]()
    load("2.6", net).restore(model)
    model.eval()
    inputs = map(paddle.to_tensor, recorded("2.6", net, "in_").values())
    assert_close(model(*inputs), recorded("2.6", net, "out_").values())


@each_release
@each_net
def test_each_cut_point_has_the_shape_and_dtype_that_it_states(release, net):
    module, inputs = load(release, net), recorded(release, net, "in_")
    points = module.cut_points
    assert points
    for spec, value in zip(points.values(), as_tuple(module.to_layer(outputs=list(points))(**inputs))):  # noqa: B905
        assert value.numpy().dtype == spec.dtype, spec
        assert all(wanted in (size, -1) for size, wanted in zip(value.shape, spec.shape, strict=True)), spec


class WithHead(paddle.nn.Layer):
    def __init__(self, backbone):
        super().__init__()
        self.backbone, self.head = backbone, paddle.nn.Linear(8, 2)

    def forward(self, image):
        return self.head(self.backbone(image).flatten(1))


@each_release
def test_a_cut_layer_saves_takes_a_new_head_and_is_served(tmp_path, release):
    module, (image,) = load(release, "classifier"), recorded(release, "classifier", "in_").values()
    pooled = next(name for name, spec in module.cut_points.items() if spec.shape[1:] == (8, 1, 1))
    backbone = module.to_layer(outputs=pooled)
    assert len(backbone.state_dict()) == len(module.weights) - 2

    hubdesc.save(backbone, tmp_path / "cut")
    cut = hubdesc.load(tmp_path / "cut")
    assert list(cut.weights) == list(backbone.state_dict())
    assert_close(cut.to_layer()(image), [backbone(image).numpy()], 0)

    paddle.seed(0)
    model, labels = WithHead(backbone), paddle.to_tensor([0, 1, 0, 1])
    optimizer, losses = hubdesc.make_optimizer(paddle.optimizer.Adam, model, learning_rate=0.05), []
    model.train()
    for _ in range(30):
        losses.append(paddle.nn.functional.cross_entropy(model(image), labels))
        losses[-1].backward()
        optimizer.step()
        optimizer.clear_grad()
    assert losses[-1] < losses[0] / 5

    model.eval()
    spec, wanted = [paddle.static.InputSpec([None, 3, 16, 16], name="image")], [model(image).numpy()]
    hubdesc.save(model, tmp_path / "tuned", input_spec=spec)
    assert_close(hubdesc.load(tmp_path / "tuned").to_layer()(image), wanted)
    paddle.jit.save(model, str(tmp_path / "served" / "model"), input_spec=spec)
    assert_close(predictor_for(tmp_path / "served" / "model.json")({"image": image}), wanted)
    assert_close(hubdesc.load(tmp_path / "served").to_layer()(image), wanted)


@each_release
@pytest.mark.parametrize("net", ["encoder", "tagger", "unet"])
def test_a_whole_layer_is_served_at_other_sizes(tmp_path, release, net):
    module = load(release, net)
    inputs = module.desc.signatures["forward"].inputs
    specs = [paddle.static.InputSpec(spec.shape, spec.dtype, spec.name) for spec in inputs]
    paddle.jit.save(module.to_layer(), str(tmp_path / "model"), input_spec=specs)
    served = predictor_for(tmp_path / "model.json")(recorded(release, net, "alt_in_"))
    assert_close(served, recorded(release, net, "alt_out_").values())
