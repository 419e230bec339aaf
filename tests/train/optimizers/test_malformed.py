"""Stored optimizers that are junk, or come from a newer writer."""

import dataclasses
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import hubdesc
from hubdesc import ObjectSpec
from hubdesc.errors import DecodeError, HubDescError, MismatchError, VersionError
from hubdesc.model.fitting import Pairing
from hubdesc.optimizers.stored import check_training_state
from hubdesc.train.building import build_optimizers
from hubdesc.train.describing import capture_optimizers
from hubdesc.train.filling import plan_optimizers
from tests.train.optimizers.scenarios import SCENARIOS, train, tuned_net

pytestmark = pytest.mark.filterwarnings("ignore:When training", "ignore:To copy construct")


class Arrays(dict):
    @property
    def locations(self):
        return {key: SimpleNamespace(shape=a.shape, dtype=a.dtype.name) for key, a in self.items()}


class Run:
    """Two steps of a scenario, whose stored optimizer can be replaced without writing files."""

    def __init__(self, name):
        self.model = tuned_net()
        self.optimizer = SCENARIOS[name](self.model)
        train(self.model, self.optimizer, range(2))
        self.desc = hubdesc.describe(self.model)
        self.spec, self.arrays = self.captured()

    def captured(self):
        fields, tensors = capture_optimizers(self.model, self.optimizer, None)
        return fields["optimizer"], {key: tensor.numpy() for key, tensor in tensors.items()}

    def contents(self, spec, arrays):
        desc = dataclasses.replace(self.desc, optimizer=spec or self.spec)
        return SimpleNamespace(desc=desc, optimizer_state=Arrays(arrays or self.arrays), weights={})

    def check(self, spec=None, arrays=None):
        contents = self.contents(spec, arrays)
        check_training_state(contents.desc, contents.optimizer_state.locations, {})

    def build(self, spec=None, arrays=None):
        return build_optimizers(self.contents(spec, arrays), self.model, None)

    def plan(self, spec=None, arrays=None):
        pairing = Pairing(names={name: name for name in self.desc.params})
        return plan_optimizers(self.contents(spec, arrays), self.model, self.optimizer, None, pairing, {})


def replaced(spec, **fields):
    return ObjectSpec(spec.name, {**spec.fields, **fields})


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_schema_knows_the_tensors_that_paddle_makes(name):
    run = Run(name)
    run.check()
    for key in [key for key in run.arrays if "/" in key][-1:]:
        with pytest.raises(DecodeError):
            run.check(arrays={**run.arrays, key: np.zeros((3, 1, 7), "float32")})


def test_stored_text_never_reaches_the_eval_in_cyclic_lr():
    run = Run("CyclicLR")
    schedule = replaced(run.spec.fields["learning_rate"], scale_mode="1 + 1")
    with pytest.raises(DecodeError, match="scale_mode"):
        run.build(replaced(run.spec, learning_rate=schedule))


def test_damaged_state_is_refused():
    run, key = Run("ASGD"), "head.bias/d"
    array, rest = run.arrays[key], {name: array for name, array in run.arrays.items() if name != key}
    for damaged in (
        rest,
        {**rest, "head.bias/other": array},
        {**rest, "nobody/d": array},
        {**rest, key: array[:1]},
        {**rest, key: array.astype("int32")},
    ):
        with pytest.raises(DecodeError):
            run.check(arrays=damaged)
        with pytest.raises((DecodeError, MismatchError)):
            run.build(arrays=damaged)
    with pytest.raises(MismatchError, match="batch_num"):
        run.build(replaced(run.spec, batch_num=10**12))


def test_a_newer_writers_field_is_a_version_error():
    run = Run("Adam")
    spec, warm = run.spec, run.spec.fields["learning_rate"]
    inner = warm.fields["learning_rate"]
    for newer in (
        replaced(spec, novel=1),
        replaced(spec, state={**spec.fields["state"], "novel": 1}),
        replaced(spec, learning_rate=replaced(warm, learning_rate=replaced(inner, novel=1))),
        replaced(spec, learning_rate=replaced(warm, position={**warm.fields["position"], "novel": 1})),
    ):
        for use in (run.check, run.build, run.plan):
            with pytest.raises(VersionError, match="novel"):
                use(newer)


JUNK = [None, "x", -1, 10**400, float("nan"), [], {}, [None], np.zeros(2)]
JUNK += [ObjectSpec("L2Decay", {"coeff": 1.0})]
JUNK += [ObjectSpec(name) for name in ("SGD", "StepDecay", "hubdesc.Undescribed", "hubdesc.Tensor")]


def mutations(value, junk):
    """The value with one part, at any depth, replaced, removed or added."""
    yield from junk
    if isinstance(value, ObjectSpec):
        changed = (fields for fields in mutations(dict(value.fields), junk) if isinstance(fields, dict))
        yield from (ObjectSpec(value.name, fields) for fields in changed)
    elif isinstance(value, dict):
        yield {**value, "__class__": 1}
        for key, item in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from ({**value, key: changed} for changed in mutations(item, junk))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in mutations(value[0], junk))


def refuses(use, spec):
    try:
        use(spec)
    except HubDescError:
        return True
    return False


@pytest.mark.parametrize("name", ["Adam", "ReduceOnPlateau", "OneCycleLR", "LBFGS"])
def test_every_field_is_checked(name):
    """No field takes bytes, none may be missing, and there are no others."""
    run = Run(name)
    specs = [changed for changed in mutations(run.spec, [b"junk"]) if isinstance(changed, ObjectSpec)]
    # A clip's `group_name` and `auto_skip_clip` have defaults.
    specs = [s for s in specs if len(getattr(s.fields.get("grad_clip"), "fields", "all")) != 2]
    assert len(specs) > 40
    for use in (run.check, run.build):
        assert [spec for spec in specs if not refuses(use, spec)] == []


@pytest.mark.parametrize("name", ["groups-AdamW", "ReduceOnPlateau", "OneCycleLR", "LBFGS"])
def test_junk_raises_no_foreign_error_and_changes_nothing(name):
    run = Run(name)
    specs = [changed for changed in mutations(run.spec, JUNK) if isinstance(changed, ObjectSpec)][::3]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        refused = [
            (refuses(run.check, spec), refuses(run.build, spec), refuses(run.plan, spec)) for spec in specs
        ]
    assert [spec for spec, (checked, built, _) in zip(specs, refused, strict=True) if checked > built] == []
    assert all(sum(column) > len(specs) / 2 for column in zip(*refused, strict=True))
    spec, arrays = run.captured()
    assert (hubdesc.describe(run.model), spec.fields["learning_rate"]) == (
        run.desc,
        run.spec.fields["learning_rate"],
    )
    np.testing.assert_equal(arrays, run.arrays)
