import hubdesc
from hubdesc.descriptor.specs import ATTRIBUTES


def desc(**fields):
    return hubdesc.ModuleDesc(params={"w": hubdesc.ParamSpec(shape=(2,), dtype="float32", **fields)})


def lines(a, b):
    return list(map(str, hubdesc.diff(a, b)))


def test_what_is_not_recorded_is_shown_without_a_value():
    bare, full = desc(unrecorded=ATTRIBUTES), desc(do_model_average=True)
    assert lines(bare, full) == ["params w: attributes not recorded -> recorded"]
    assert lines(full, bare) == ["params w: attributes recorded -> not recorded"]
    assert lines(bare, bare.edit(trainable=True)) == ["params w: trainable not recorded -> True"]
    assert lines(bare.edit(trainable=False), full) == [
        "params w: trainable False -> True",
        "params w: attributes not recorded -> recorded",
    ]
