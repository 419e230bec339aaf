import paddle
import pytest
from paddle.nn import clip
from paddle.regularizer import L1Decay, L2Decay

import hubdesc
from hubdesc import ObjectSpec
from hubdesc import module_desc_pb2 as pb

REGULARIZERS = {"L1DecayRegularizer": L1Decay(2.5e-8), "L2DecayRegularizer": L2Decay(1e-7), "": None}
CLIPS = {
    "GradientClipByValue": clip.ClipGradByValue(1e-7, -3),
    "ErrorClipByValue": clip.ErrorClipByValue(0.5),
    "GradientClipByNorm": clip.ClipGradByNorm(1e-9),
    "GradientClipByGlobalNorm": clip.ClipGradByGlobalNorm(2, 'a\'"); import os; ("', True),
    "": None,
}


def facts(obj):
    return obj and (type(obj), vars(obj))


@pytest.mark.parametrize("obj", [obj for obj in (*REGULARIZERS.values(), *CLIPS.values()) if obj], ids=type)
def test_they_come_back_exactly(obj):
    assert facts(hubdesc.loads(hubdesc.dumps(obj))) == facts(obj)


@pytest.mark.parametrize("regularizer", REGULARIZERS)
@pytest.mark.parametrize("gradient_clip", CLIPS)
def test_a_parameters_five_attributes_in_the_keyed_layout(regularizer, gradient_clip):
    param = paddle.create_parameter([2], "float32")
    param.trainable, param.do_model_average, param.optimize_attr = False, None, {"learning_rate": 0.3}
    param.regularizer, param.gradient_clip_attr = REGULARIZERS[regularizer], CLIPS[gradient_clip]
    message = pb.FlexibleData()
    hubdesc.from_param_to_flexible_data(param, message)
    assert message.map.data["regularizer"].name == regularizer
    assert message.map.data["gradient_clip_attr"].name == gradient_clip
    if regularizer:
        assert (
            message.map.data["regularizer"].object.data["_regularization_coeff"].f == param.regularizer._coeff
        )
    back = hubdesc.from_flexible_data_to_param(message)
    assert facts(back.pop("regularizer")) == facts(param.regularizer)
    assert facts(back.pop("gradient_clip_attr")) == facts(param.gradient_clip_attr)
    assert back == {"trainable": False, "do_model_average": None, "optimize_attr": {"learning_rate": 0.3}}


def test_paddle_1_names_read_as_todays():
    old = ObjectSpec(
        "GradientClipByGlobalNorm", {"group_name": "g", "clip_norm": 1.5, "_need_clip_func": None}
    )
    assert facts(hubdesc.loads(hubdesc.dumps(old))) == facts(clip.ClipGradByGlobalNorm(1.5, "g"))


@pytest.mark.parametrize("fields", [{"coeff": "1e-7"}, {"coeff": True}, {}, {"coeff": 1.0, "extra": 1}])
def test_their_fields_are_checked(fields):
    with pytest.raises(hubdesc.DecodeError, match="L2Decay"):
        hubdesc.loads(hubdesc.dumps(ObjectSpec("L2Decay", fields)))


def test_a_subclass_is_not_stored_as_its_base():
    with pytest.raises(hubdesc.EncodeError, match="registered"):
        hubdesc.dumps(type("L2Decay", (L2Decay,), {})(0.1))


def test_in_a_descriptor_they_are_always_specs():
    desc = hubdesc.ModuleDesc(
        params={"w": hubdesc.ParamSpec(regularizer=L2Decay(1e-7))}, extra_info={"tried": [L2Decay(1e-7)]}
    )
    assert (
        desc.params["w"].regularizer == desc.extra_info["tried"][0] == ObjectSpec("L2Decay", {"coeff": 1e-7})
    )
    assert hubdesc.ModuleDesc.from_bytes(desc.to_bytes(), registry=hubdesc.Registry()) == desc
