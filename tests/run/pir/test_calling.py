"""Nested inputs, fixed constants and structured outputs, at the call of a loaded layer."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from hubdesc.errors import UsageError
from tests.run.pir.helpers import assert_close, random_tensor

X, SCALE, SHIFT = random_tensor(3, 4), random_tensor(3, 1), random_tensor(2, seed=1)
BATCH = {"image": X, "extras": [SCALE, "nearest"]}
SPECS = [
    {"image": InputSpec([None, 4]), "extras": [InputSpec([None, 1], name="scale"), "nearest"]},
    None,
    0.5,
    InputSpec([2]),
]


class Nested(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 2)

    def forward(self, batch, mask, weight, shift):
        y = self.linear(batch["image"]) * batch["extras"][0] * weight + shift
        return {"y": y, "parts": [y[:, 0], (y.sum(),)], "mask": mask} if not self.training else [y]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, path = Nested(), tmp_path_factory.mktemp("nested") / "m"
    hubdesc.save(model, path, input_spec=SPECS)
    model.eval()
    return hubdesc.load(path), model(BATCH, None, 0.5, SHIFT)


@pytest.mark.parametrize(
    ("inputs", "named"),
    [
        ((BATCH, None, 0.5, SHIFT), {}),
        ((BATCH,), {"shift": SHIFT}),
        ((), {"batch": BATCH, "weight": np.float32(0.5), "shift": SHIFT.numpy()}),
        (({"extras": (SCALE, "nearest"), "image": X}, None), {"shift": SHIFT}),
        ((), {"batch.image": X, "scale": SCALE, "shift": SHIFT}),
    ],
)
def test_ways_to_call(saved, inputs, named):
    module, expected = saved
    outputs = module.to_layer()(*inputs, **named)
    assert type(outputs) is tuple
    assert_close(outputs, [expected["y"], expected["parts"]])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((BATCH, None, 0.6, SHIFT), "'weight' was fixed at 0.5 .* cannot be 0.6"),
        ((BATCH, X, 0.5, SHIFT), "'mask' was fixed at None .* cannot be a Tensor"),
        ((BATCH, None, paddle.to_tensor(0.5), SHIFT), "'weight' was fixed"),
        (({**BATCH, "extras": [SCALE, "linear"]}, None, 0.5, SHIFT), "'batch.extras.1' was fixed"),
        (({**BATCH, "extras": [SCALE]}, None, 0.5, SHIFT), "must have 2 items, not 1"),
        (({**BATCH, "label": X}, None, 0.5, SHIFT), "saved without the key 'label'"),
        (({"image": X}, None, 0.5, SHIFT), "'scale' is missing"),
        ((X, None, 0.5, SHIFT), r"must be a dict with the keys \['image', 'extras'\]"),
        (({**BATCH, "image": SCALE}, None, 0.5, SHIFT), "'batch.image' .* must have shape"),
    ],
)
def test_calls_that_do_not_fit(saved, inputs, message):
    with pytest.raises(UsageError, match=message):
        saved[0].to_layer()(*inputs)


def test_structured_outputs_follow_the_mode(saved):
    module, expected = saved
    layer = module.to_layer(structured=True)
    result = layer(BATCH, shift=SHIFT)
    assert (list(result), result["mask"]) == (["y", "parts", "mask"], None)
    assert (type(result["parts"]), type(result["parts"][1])) == (list, tuple)
    assert_close(result["parts"], expected["parts"])
    layer.train()
    assert type(layer(BATCH, shift=SHIFT)) is list


def test_a_cut_takes_the_same_dict_and_drops_the_unread_argument(saved, tmp_path):
    hubdesc.save(saved[0].to_layer(outputs="linear"), tmp_path / "cut")
    layer = hubdesc.load(tmp_path / "cut").to_layer()
    assert_close(layer(BATCH), layer({"image": X}))
    with pytest.raises(UsageError, match="no input 'shift'"):
        layer(BATCH, shift=SHIFT)


def test_it_exports_for_serving_with_nested_specs(saved, tmp_path):
    module, expected = saved
    paddle.jit.save(module.to_layer(), str(tmp_path / "served"), input_spec=SPECS)
    served = paddle.jit.load(str(tmp_path / "served"))
    assert_close(served(SCALE, X, SHIFT)[0], expected["y"])
