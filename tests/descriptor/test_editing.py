import pytest

import hubdesc
from hubdesc import ModuleDesc, ObjectSpec, ParamSpec
from hubdesc.descriptor.specs import ATTRIBUTES

NAMES = ("fc.weight", "fc.bias", "bn.bias", "bn._mean", "bn._variance")
DESC = ModuleDesc(params={name: ParamSpec(shape=(2,), trainable="._" not in name) for name in NAMES})


def having(desc, attribute, value):
    return [name for name, spec in desc.params.items() if getattr(spec, attribute) == value]


def test_patterns_choose_and_the_original_stays():
    decay = ObjectSpec("L2Decay", {"coeff": 0.5})
    edited = DESC.edit("*.bias", "fc", exclude="fc.bias", learning_rate=2, regularizer=decay)
    assert (
        having(edited, "learning_rate", 2) == having(edited, "regularizer", decay) == ["fc.weight", "bn.bias"]
    )
    assert having(DESC, "learning_rate", 1) == list(NAMES)


def test_statistics_alone_are_held_and_never_made_trainable():
    frozen = DESC.edit(trainable=False, use_global_stats=True)
    assert having(frozen, "use_global_stats", True) == ["bn._mean", "bn._variance"]
    assert frozen.edit(trainable=True, use_global_stats=None) == DESC


def test_what_is_set_becomes_recorded_even_at_its_default():
    bare = ModuleDesc(params={name: ParamSpec(unrecorded=ATTRIBUTES) for name in NAMES})
    edited = bare.edit("fc", trainable=True)
    assert having(edited, "unrecorded", ATTRIBUTES - {"trainable"}) == ["fc.weight", "fc.bias"]
    assert having(edited, "unrecorded", ATTRIBUTES) == list(NAMES[2:])


@pytest.mark.parametrize(
    ("pattern", "settings", "message"),
    [
        ("fc", {}, "nothing to set"),
        ("fx", {"trainable": False}, "no parameter matches 'fx'"),
        ("fc", {"shape": (3,)}, "no attribute 'shape'"),
        ("fc", {"lr": 0.1}, "Did you mean 'learning_rate'"),
        ("fc", {"trainable": "false"}, "True or False"),
        ("fc", {"learning_rate": -1}, "0 or more"),
        ("fc", {"clip": ObjectSpec("L2Decay", {"coeff": 0.5})}, "L2Decay is no clip"),
        ("fc", {"use_global_stats": True}, "none is among these"),
    ],
)
def test_bad_settings(pattern, settings, message):
    with pytest.raises(hubdesc.HubDescError, match=message):
        DESC.edit(pattern, **settings)
