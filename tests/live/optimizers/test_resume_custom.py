"""Optimizers with parts that are not Paddle's own, and stored optimizers that are malformed."""

import contextlib
import warnings

import numpy as np
import paddle
import pytest
from paddle import optimizer as optim

import hubdesc
from hubdesc import ObjectSpec
from hubdesc.descriptor.optimizer_names import KNOWN_NAMES
from hubdesc.errors import DecodeError, HubDescError, HubDescWarning, MismatchError, UnsupportedError
from hubdesc.live.optimizers.resume import build_optimizer, capture_optimizer, plan_fill
from hubdesc.values.objects import find_specs
from tests.live.optimizers.custom import UNDESCRIBED, Forgetful, HalfClip, Halving, Power, SignedAdam
from tests.live.optimizers.scenarios import SCENARIOS, Net, made, saved_midway, train, tuned_net, weights

pytestmark = pytest.mark.filterwarnings(
    "error:(?s).*(saved one|becomes the saved)", "ignore:When training", "ignore:(?s).*make_optimizer"
)


@pytest.mark.parametrize("name", UNDESCRIBED)
def test_what_cannot_be_described_is_said_and_filled(name, tmp_path):
    build, culprit = UNDESCRIBED[name]
    expected = saved_midway(build, tmp_path / "m")
    model, module = Net(seed=1), hubdesc.load(tmp_path / "m")
    stored_names = {spec.name for _, spec in find_specs(module.desc.optimizer)}
    assert all(name in KNOWN_NAMES or name in hubdesc.Registry() for name in stored_names)
    optimizer = build(model)
    module.restore(model, optimizer=optimizer)
    with pytest.raises(UnsupportedError, match=rf"(?s){culprit}.*restore\(model, optimizer="):
        module.restore_optimizer(model)
    train(model, optimizer, range(5, 10))
    assert weights(model) == expected


@pytest.mark.parametrize("name", ["schedule", "optimizer subclass", "clip subclass", "callable"])
def test_registered_classes_are_rebuilt(name, tmp_path):
    registry = hubdesc.Registry()
    registry.register(Power, "test.Power")
    for cls, to_fields in (
        (Halving, lambda schedule: {"rate": schedule.start}),
        (HalfClip, lambda clip: {"clip_norm": clip.clip_norm}),
        (SignedAdam, lambda optimizer: {"size": optimizer.size}),
    ):
        registry.register(
            cls, f"test.{cls.__name__}", to_fields=to_fields, from_fields=lambda f, c=cls: c(**f)
        )
    expected = saved_midway(UNDESCRIBED[name][0], tmp_path / "m", registry=registry)
    model, module = Net(seed=1), hubdesc.load(tmp_path / "m", registry=registry)
    module.restore(model)
    train(model, module.restore_optimizer(model), range(5, 10))
    assert weights(model) == expected
    with pytest.raises(hubdesc.UnknownTypeError, match=r"test\."):
        hubdesc.load(tmp_path / "m").restore_optimizer(model)


def test_a_subclass_is_not_its_base(tmp_path):
    saved_midway(made(SignedAdam), tmp_path / "m", steps=9)
    model = Net()
    with pytest.raises(MismatchError, match="SignedAdam, not a Adam"):
        hubdesc.load(tmp_path / "m").restore(model, optimizer=made(optim.Adam)(model))
    with pytest.warns(HubDescWarning, match="size: 1.0 stored, 2.0 here"):
        hubdesc.load(tmp_path / "m").restore(model, optimizer=made(SignedAdam, size=2.0)(model))


def test_a_counter_outside_the_state_dict_is_reported(tmp_path):
    build = made(optim.SGD, lambda: Forgetful(1.0))
    saved_midway(build, tmp_path / "m")
    model = Net()
    with pytest.warns(HubDescWarning, match="rate: 0.015625 stored, 0.5 here"):
        hubdesc.load(tmp_path / "m").restore(model, optimizer=build(model))


def test_state_outside_the_accumulators_is_refused(tmp_path):
    model = Net()
    wrapper = paddle.incubate.LookAhead(optim.Adam(parameters=model.parameters()))
    with pytest.raises(hubdesc.EncodeError, match="inner_optimizer"):
        hubdesc.save(model, tmp_path / "m", optimizer=wrapper)


def captured(name):
    model = tuned_net()
    optimizer = SCENARIOS[name](model)
    train(model, optimizer, range(2))
    spec, tensors = capture_optimizer(model, optimizer, None)
    return model, optimizer, spec, {key: tensor.numpy() for key, tensor in tensors.items()}


def replaced(spec, **fields):
    return ObjectSpec(spec.name, {**spec.fields, **fields})


def test_stored_text_never_reaches_the_eval_in_cyclic_lr():
    model, _, spec, state = captured("CyclicLR")
    schedule = replaced(spec.fields["learning_rate"], scale_mode="1 + 1")
    with pytest.raises(DecodeError, match="scale_mode"):
        build_optimizer(replaced(spec, learning_rate=schedule), state, model, None)


def test_damaged_state_is_refused():
    model, _, spec, state = captured("ASGD")
    key = "head.bias/d"
    rest = {name: array for name, array in state.items() if name != key}
    for damaged in (
        rest,
        {**rest, "head.bias/other": state[key]},
        {**rest, "nobody/d": state[key]},
        {**rest, key: state[key][:1]},
        {**rest, key: state[key].astype("float64")},
    ):
        with pytest.raises((DecodeError, MismatchError)):
            build_optimizer(spec, damaged, model, None)
    with pytest.raises(MismatchError, match="batch_num"):
        build_optimizer(replaced(spec, batch_num=10**12), state, model, None)


JUNK = [
    None,
    "x",
    -1,
    10**400,
    float("nan"),
    [],
    {},
    [None],
    np.zeros(2),
    ObjectSpec("L2Decay", {"coeff": 1.0}),
]
JUNK += [ObjectSpec(name) for name in ("SGD", "StepDecay", "hubdesc.Undescribed", "hubdesc.Tensor")]


def mutations(value):
    """The value with one part, at any depth, replaced or removed."""
    yield from JUNK
    if isinstance(value, ObjectSpec):
        changed = (fields for fields in mutations(dict(value.fields)) if isinstance(fields, dict))
        yield from (ObjectSpec(value.name, fields) for fields in changed)
    elif isinstance(value, dict):
        yield {**value, "__class__": 1}
        for key, item in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from ({**value, key: changed} for changed in mutations(item))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in mutations(value[0]))


@pytest.mark.parametrize("name", ["groups-AdamW", "ReduceOnPlateau", "OneCycleLR", "LBFGS"])
def test_a_malformed_optimizer_gives_a_hubdesc_error(name):
    model, optimizer, spec, state = captured(name)
    before = hubdesc.describe(model)
    specs = [changed for changed in mutations(spec) if isinstance(changed, ObjectSpec)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for changed in specs[::3]:
            with contextlib.suppress(HubDescError):
                build_optimizer(changed, state, model, None)
            with contextlib.suppress(HubDescError):
                plan_fill(changed, state, model, optimizer, None, skipped=())
    assert hubdesc.describe(model) == before
