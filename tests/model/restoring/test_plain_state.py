"""Values in a state dict that are no tensors."""

import dataclasses
import threading

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from hubdesc import EncodeError, HubDescWarning, MismatchError, Report
from tests.model.models import group


class Giving(nn.Linear):
    def __init__(self, **notes):
        super().__init__(2, 2)
        self.notes = notes

    def state_dict(self, *arguments, **options):
        return {**super().state_dict(*arguments, **options), **self.notes}


class Noting(Giving):
    def set_state_dict(self, state):
        self.notes = {key: value for key, value in state.items() if key not in ("weight", "bias")}
        return super().set_state_dict(state)


@dataclasses.dataclass
class Plateau:
    waited: int


@pytest.mark.parametrize(
    "value",
    [7, 0.1, "warm", None, True, (1, [2.5]), {"a": {1: b"x"}}, np.float32(3), np.uint8([1, 2])],
    ids=repr,
)
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: group(inner=x)], ids=["root", "inner"])
def test_it_comes_back_with_its_type_after_converting(saved, tmp_path, value, wrap):
    source, target = Noting(note=value), Noting(note=0)
    saved(wrap(source)).save(tmp_path / "copy.zip", max_shard_size=8)
    assert hubdesc.load(tmp_path / "copy.zip").restore(wrap(target)) == Report()
    assert repr(target.notes) == repr(source.notes)
    assert target.weight.tolist() == source.weight.tolist()


def test_a_checkpoint_has_the_value_of_its_moment(tmp_path):
    source, target = Noting(losses=[1.0]), Noting(losses=[])
    with hubdesc.Checkpoints(tmp_path, source) as run:
        run.save(1)
        source.notes["losses"].append(2.0)
    with hubdesc.Checkpoints(tmp_path, target) as run:
        run.resume()
    assert target.notes == {"losses": [1.0]}


@pytest.mark.parametrize(
    "nest", [lambda s: {**s, "epoch": 3}, lambda s: {"model": s, "updates": 1}], ids=["flat", "nested"]
)
@pytest.mark.parametrize("path", ["m.pdparams", "converted"])
def test_it_comes_from_a_file_of_paddles(tmp_path, nest, path):
    paddle.save(nest(Noting(updates=7).state_dict()), str(tmp_path / "m.pdparams"))
    hubdesc.load(tmp_path / "m.pdparams").save(tmp_path / "converted")
    module, target = hubdesc.load(tmp_path / path), Noting(updates=0)
    assert module.restore(target) == module.restore(nn.Linear(2, 2)) == Report()
    assert target.notes == {"updates": 7}


def test_a_modules_extra_info_is_not_taken_for_it(saved):
    target = Noting(step=0)
    with pytest.warns(HubDescWarning, match=r"(?s)lacks.*step"):
        saved(nn.Linear(2, 2), extra_info={"step": 5}).restore(target)
    assert target.notes == {"step": 0}


def test_it_follows_rename_and_exclude(saved):
    module, target = saved(group(old=Noting(a=1, b=2))), group(new=Noting(a=0, b=0))
    module.restore(target, rename={"old": "new"}, exclude="new.b")
    assert target.new.notes == {"a": 1, "b": 0}


def test_a_key_that_a_new_layer_lacks_is_offered_to_it(saved):
    target = group(inner=Noting())
    saved(group(inner=Noting(best=0.5))).restore(target)
    assert target.inner.notes == {"best": 0.5}


def test_a_model_without_a_place_for_it_does_not_fit(saved):
    module = saved(Noting(updates=7))
    with pytest.raises(MismatchError, match="updates: unexpected"):
        module.restore(nn.Linear(2, 2))
    assert module.restore(nn.Linear(2, 2), strict=False) == Report(unexpected=("updates",))
    assert module.restore(nn.Linear(2, 2), exclude="updates") == Report()
    assert hubdesc.apply(module.desc, nn.Linear(2, 2)) == Report()


def test_a_value_that_is_not_taken_changes_nothing(saved):
    def build(number):
        return group(a=Noting(n=number), b=Giving(n=number)), {"other": Noting(n=number)}

    (source, saved_state), (target, state) = build(7), build(0)
    before = target.a.weight.tolist()
    with pytest.raises(MismatchError, match=r"(?s)b\.n: state_dict.*exclude"):
        saved(source, state=saved_state).restore(target, state=state)
    assert (target.a.notes, state["other"].notes, target.a.weight.tolist()) == ({"n": 0}, {"n": 0}, before)


def test_a_constant_and_a_value_that_follows_the_weights_need_no_setter(saved):
    class Summing(nn.Linear):
        def state_dict(self):
            return {**super().state_dict(), "sum": float(self.weight.sum()), "version": 3}

    source, target = Summing(2, 2), Summing(2, 2)
    saved(source).restore(target)
    assert target.state_dict()["sum"] == source.state_dict()["sum"]


def test_an_object_needs_its_registry(saved):
    registry, target = hubdesc.Registry(), Noting(plateau=Plateau(0))
    registry.register(Plateau, "Plateau")
    module = saved(Noting(plateau=Plateau(4)), registry=registry)
    with pytest.raises(hubdesc.UnknownTypeError):
        module.restore(target)
    module.restore(target, registry=registry)
    assert target.notes == {"plateau": Plateau(4)}


@pytest.mark.parametrize("make", [threading.Lock, lambda: lambda: 0, lambda: {"inner": paddle.ones([2])}])
def test_what_cannot_be_stored_is_refused(tmp_path, make):
    with pytest.raises(EncodeError, match=r"state_dict\(\).*odd"):
        hubdesc.save(Noting(odd=make()), tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_a_state_dict_that_raises_is_refused(tmp_path):
    class Demanding(nn.Linear):
        def state_dict(self, kind):
            return {kind: 1}

    with pytest.raises(EncodeError, match=r"inner\.state_dict\(\): it raised TypeError"):
        hubdesc.save(group(inner=Demanding(2, 2)), tmp_path / "m")


def test_a_loaded_graph_keeps_it_and_takes_its_own_module(saved):
    module = saved(Noting(updates=7), input_spec=[InputSpec([None, 2])])
    layer = module.to_layer()
    assert module.restore(layer) == Report()
    assert saved(layer).desc.plain_state == {"updates": 7}


def test_it_is_exported_in_a_pdparams(saved, tmp_path):
    source, target = Noting(updates=7, losses=[0.5, None]), Noting()
    saved(source).export(tmp_path / "m.pdparams")
    target.set_state_dict(paddle.load(str(tmp_path / "m.pdparams")))
    assert (target.notes, target.weight.tolist()) == (source.notes, source.weight.tolist())
    with pytest.warns(HubDescWarning, match="plain values of state_dict.*updates, losses"):
        saved(source).export(tmp_path / "m.safetensors")
    hubdesc.load(tmp_path / "m.pdparams").restore(target := Noting(updates=0, losses=[]))
    assert target.notes == source.notes


def test_diff_shows_it():
    changes = hubdesc.diff(*(hubdesc.describe(Noting(updates=number)) for number in (1, 2)))
    assert list(map(str, changes)) == ["plain_state updates: 1 -> 2"]
