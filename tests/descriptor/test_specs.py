import copy
import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hubdesc
from hubdesc import ModuleDesc, ObjectSpec, ParamSpec, VarSpec
from tests.examples import Color, Config, full_descriptor, registry
from tests.fuzz.targets import HEADER, sealed

names = st.text(max_size=4) | st.just("a\nb")
shapes = st.lists(st.integers(-1, 2**40), max_size=3).map(tuple)
objects = st.none() | st.builds(ObjectSpec, names, st.dictionaries(names, st.floats() | st.booleans()))
params = st.builds(
    ParamSpec,
    shape=shapes,
    dtype=names,
    trainable=st.booleans(),
    learning_rate=st.floats(),
    regularizer=objects,
    clip=objects,
    need_clip=st.booleans(),
    do_model_average=st.none() | st.booleans(),
    optimize_attr=st.dictionaries(names, st.integers(), max_size=2),
)
variables = st.builds(
    VarSpec,
    stop_gradient=st.booleans(),
    block_id=st.integers(0, 3),
    persistable=st.booleans(),
    shape=st.none() | shapes,
    dtype=st.none() | names,
)
descriptors = st.builds(
    ModuleDesc,
    params=st.dictionaries(names, params, max_size=4),
    variables=st.dictionaries(names, variables, max_size=4),
    default_signature=st.none() | names,
    ties=st.dictionaries(names, names, max_size=2),
    info=st.dictionaries(st.sampled_from(["name", "version"]), names),
    extra_info=st.dictionaries(st.sampled_from([1, True, 1.0, "1"]), st.floats() | objects),
    optimizer=objects,
)


@given(descriptors)
def test_round_trip(desc):
    back = ModuleDesc.from_bytes(desc.to_bytes())
    assert back == desc
    assert repr(back) == repr(desc)
    assert back.to_bytes() == desc.to_bytes()
    assert hubdesc.diff(back, desc) == []


@given(descriptors, descriptors, st.sampled_from([field.name for field in dataclasses.fields(ModuleDesc)]))
def test_equality_bytes_and_diff_agree(a, donor, field):
    b = dataclasses.replace(a, **{field: getattr(donor, field)})
    assert (a == b) == (a.to_bytes() == b.to_bytes()) == (not hubdesc.diff(a, b))


def test_many_distinct_specs():
    desc = ModuleDesc(params={str(i): ParamSpec(learning_rate=i % 300) for i in range(700)})
    back = ModuleDesc.from_bytes(desc.to_bytes())
    assert [spec.learning_rate for spec in back.params.values()] == [i % 300 for i in range(700)]
    assert back.params["1"] is back.params["301"]


def test_specs_that_python_calls_equal_stay_apart():
    specs = [ParamSpec(learning_rate=0.0), ParamSpec(learning_rate=-0.0)]
    specs += [ParamSpec(regularizer=ObjectSpec("L2Decay", {"coeff": one})) for one in (1, 1.0, True)]
    desc = ModuleDesc(params=dict(zip("abcde", specs, strict=True)))
    assert len(set(specs)) == 5
    assert repr(ModuleDesc.from_bytes(desc.to_bytes())) == repr(desc)


def test_equality_with_arrays_nan_and_order():
    assert full_descriptor() == full_descriptor() == copy.deepcopy(full_descriptor())
    assert full_descriptor() != dataclasses.replace(full_descriptor(), extra_info={3: np.array([1.0])})
    a, b = ({name: ParamSpec() for name in order} for order in ("xy", "yx"))
    assert ModuleDesc(params=a) != ModuleDesc(params=b)


def test_a_descriptor_is_read_only_and_keeps_no_tie_to_its_arguments():
    given = {"w": ParamSpec()}
    desc = ModuleDesc(params=given)
    given.clear()
    assert list(desc.params) == ["w"]
    for mapping in (desc.params, desc.info, desc.extra_info, desc.ties, desc.params["w"].optimize_attr):
        with pytest.raises(TypeError):
            mapping["x"] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        desc.params["w"].trainable = False


def test_a_failed_look_up_is_both_kinds_of_error():
    with pytest.raises(KeyError, match="Did you mean 'a.w'") as caught:
        full_descriptor().params["a.ww"]
    assert isinstance(caught.value, hubdesc.HubDescError)


@pytest.mark.parametrize(
    ("cls", "fields", "message"),
    [
        (ParamSpec, {"trainable": 1}, "trainable"),
        (ParamSpec, {"learning_rate": "0.1"}, "learning_rate"),
        (ParamSpec, {"shape": (1.5,)}, "shape"),
        (ParamSpec, {"regularizer": 0.1}, "regularizer"),
        (ParamSpec, {"optimize_attr": {"learning_rate": 2}}, "other than"),
        (VarSpec, {"block_id": -1}, "block_id"),
        (ModuleDesc, {"params": {"w": VarSpec()}}, "ParamSpec"),
        (ModuleDesc, {"params": {"w": 1}}, "ParamSpec"),
        (ModuleDesc, {"params": {1: ParamSpec()}}, "name"),
        (ModuleDesc, {"params": {"\ud800": ParamSpec()}}, "name"),
        (ModuleDesc, {"info": {"version": 1.10}}, "must be text"),
        (ModuleDesc, {"info": {"auther": "x"}}, "'author'"),
        (ModuleDesc, {"extra_info": [1]}, "mapping"),
    ],
)
def test_bad_fields(cls, fields, message):
    with pytest.raises(hubdesc.UsageError, match=message):
        cls(**fields)


def test_extra_info_builds_only_the_users_registered_classes():
    decay = ObjectSpec("L2Decay", {"coeff": 0.1})
    desc = ModuleDesc(extra_info={"config": Config("a", color=Color.RED), "decay": decay})
    data = desc.to_bytes(registry=registry())
    assert ModuleDesc.from_bytes(data, registry=registry()) == desc
    inert = ModuleDesc.from_bytes(data)
    assert inert.extra_info["config"].name == "test.Config"
    assert inert.to_bytes() == data


def test_an_error_in_extra_info_has_its_path():
    with pytest.raises(hubdesc.EncodeError) as caught:
        ModuleDesc(extra_info={"a": [0, 1, 2, object()]}).to_bytes()
    assert caught.value.path == 'extra_info["a"][3]'


@pytest.mark.parametrize("unknown", [b"\xf8\x07\x01", b"\x32\x03\xf8\x07\x01"], ids=["outer", "inner"])
def test_unknown_fields_are_read_but_never_rewritten(unknown):
    desc = ModuleDesc.from_bytes(sealed(2, full_descriptor().to_bytes()[HEADER:] + unknown))
    assert desc == full_descriptor()
    for each in (desc, dataclasses.replace(desc, info={})):
        with pytest.raises(hubdesc.VersionError, match="upgrade"):
            each.to_bytes()


def test_diff_names_each_change():
    old = full_descriptor()
    new = dataclasses.replace(
        old,
        params={
            "a.w": old.params["a.w"],
            "a.b": ParamSpec(shape=(4,), do_model_average=False),
            "c": ParamSpec(),
        },
        info={"name": "模型", "version": "1.1"},
        optimizer=ObjectSpec("SGD", {"learning_rate": 1e-7}),
    )
    assert list(map(str, hubdesc.diff(old, new))) == [
        "params a.b: shape () -> (4,)",
        "params a.b: trainable False -> True",
        "params t: removed float32 [2, 3]",
        "params c: added float32 []",
        "info version: '1.10' -> '1.1'",
        "optimizer learning_rate: 0.1 -> 1e-07",
    ]
