"""LoRA layers whose weights are merged at a save or at a restore."""

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.static import InputSpec

import hubdesc
from hubdesc import MismatchError
from tests.model.models import arrays, values

X = np.float32([[1, -2, 3, 0.5]])


class Adapted(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.lora_A, self.lora_B = self.create_parameter([4, 2]), self.create_parameter([2, 4])
        self.weight.stop_gradient, self.merged = True, False

    def _set_merged(self, merged):
        if self.merged != merged:
            self.weight.set_value(self.weight + (1 if merged else -1) * (self.lora_A @ self.lora_B))
            self.merged = merged

    def forward(self, x):
        return super().forward(x) if self.merged else super().forward(x) + x @ self.lora_A @ self.lora_B


class ByMode(Adapted):
    def train(self):
        super().train()
        self._set_merged(False)

    def eval(self):
        super().eval()
        self._set_merged(True)


class ForGood(Adapted):
    def merge(self):
        self._set_merged(True)


class ByCall(ForGood):
    def unmerge(self):
        self._set_merged(False)


KINDS = pytest.mark.parametrize("kind", [ByMode, ByCall])


def build(kind, merged=False, name="fc"):
    model = nn.Sequential((name, kind()))
    model[name]._set_merged(merged)
    model[name].training = not (merged and kind is ByMode)
    return model


def output(model):
    return model(paddle.to_tensor(X)).numpy()


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@KINDS
@pytest.mark.parametrize("was_merged", [False, True])
@pytest.mark.parametrize("is_merged", [False, True])
def test_the_model_computes_what_was_saved_and_stays_as_merged_as_it_was(saved, kind, was_merged, is_merged):
    source, target = build(kind, was_merged), build(kind, is_merged, "other")
    before, mode = values(source), target.other.training
    saved(source).restore(target, rename={"fc": "other"})
    assert (values(source), source.fc.merged) == (before, was_merged)
    assert (target.other.merged, target.other.training) == (is_merged, mode)
    assert_close(output(target), output(source))
    source.fc._set_merged(is_merged)
    assert target.other.weight.tolist() == source.fc.weight.tolist()


@KINDS
def test_a_run_that_saves_after_its_evaluation_resumes_bit_for_bit(tmp_path, kind):
    def run(folder, steps, seed):
        paddle.seed(seed)
        model = build(kind)
        optimizer = paddle.optimizer.Adam(0.1, parameters=model.parameters())
        with hubdesc.Checkpoints(tmp_path / folder, model, optimizer=optimizer) as checkpoints:
            for step in range(checkpoints.resume(), steps):
                model(paddle.to_tensor(X)).square().sum().backward()
                optimizer.step()
                optimizer.clear_grad()
                model.fc._set_merged(True)
                checkpoints.save(step + 1)
                model.fc._set_merged(False)
        return values(model)

    run("broken", 2, 0)
    assert run("broken", 4, 1) == run("whole", 4, 0)


@KINDS
@pytest.mark.parametrize("was_merged", [False, True])
def test_another_adapter_goes_into_a_merged_model(saved, kind, was_merged):
    source, target = build(kind, was_merged), build(kind)
    base = target.fc.weight.numpy()
    target.fc._set_merged(True)
    saved(source).restore(target, exclude="fc.weight")
    assert target.fc.merged
    assert_close(target.fc.weight, base + (source.fc.lora_A @ source.fc.lora_B).numpy())


@KINDS
def test_another_base_goes_into_a_merged_model(saved, kind):
    base, target = nn.Sequential(("fc", nn.Linear(4, 4))), build(kind, merged=True)
    saved(base).restore(target, exclude="*.lora_?")
    assert_close(target.fc.weight, base.fc.weight + target.fc.lora_A @ target.fc.lora_B)


def test_merged_weights_go_into_the_base_class(saved):
    source, target = build(ByCall, merged=True), nn.Sequential(("fc", nn.Linear(4, 4)))
    saved(source).restore(target, exclude="*.lora_?")
    assert output(target).tolist() == output(source).tolist()


def test_a_merged_model_is_saved_as_an_adapter(saved, tmp_path):
    source, target = build(ByCall), build(ByCall)
    base = saved(source)
    source.fc.merge()
    hubdesc.save(source, tmp_path / "adapter", base=base)
    hubdesc.load(tmp_path / "adapter", base=base).restore(target)
    assert_close(output(target), output(source))


def test_a_layer_that_cannot_unmerge_stays_as_it_was_saved(saved):
    source, target = build(ForGood, merged=True), build(ForGood)
    saved(source).restore(target)
    assert (target.fc.merged, values(target)) == (True, values(source))


def test_what_cannot_be_known_or_done_is_refused(saved, values_only):
    cases = [
        (values_only(arrays(build(ByMode))), build(ByMode, True), {}, "does not say"),
        (saved(build(ByCall, True)), build(ByCall), {"exclude": "*.lora_B"}, "saved merged"),
        (saved(build(ForGood)), build(ForGood, True), {"exclude": "fc.weight"}, "cannot unmerge"),
    ]
    for module, target, options, reason in cases:
        before = values(target), target.fc.merged
        with pytest.raises(MismatchError, match=f"(?s)fc: .*{reason}.*Unmerge the model first"):
            module.restore(target, **options)
        assert (values(target), target.fc.merged) == before


@pytest.mark.parametrize("name", ["m.pdparams", "m.safetensors"])
def test_only_unmerged_weights_are_exported(saved, tmp_path, name):
    with pytest.raises(hubdesc.UnsupportedError, match=r"(?s)saved merged.*fc\.\*"):
        saved(build(ByCall, merged=True)).export(tmp_path / name)
    source, target = build(ByCall), build(ByCall)
    with pytest.warns(hubdesc.HubDescWarning, match="what is frozen"):
        saved(source).export(tmp_path / name)
    hubdesc.load(tmp_path / name).restore(target)
    assert values(target) == values(source)


def test_a_setting_of_the_flags_name_is_left_alone(saved):
    class Heads(nn.Linear):
        merged = True

    assert not saved(Heads(2, 2)).desc.plain_state


@pytest.mark.parametrize("was_merged", [False, True])
@pytest.mark.parametrize("is_merged", [False, True])
def test_a_layer_in_state_comes_back_too(saved, was_merged, is_merged):
    source, target = build(ByMode, was_merged), build(ByMode, is_merged)
    saved(nn.Linear(1, 1), state={"teacher": source}).restore(nn.Linear(1, 1), state={"teacher": target})
    assert target.fc.merged == is_merged
    assert_close(output(target), output(source))


@pytest.mark.parametrize("merged", [False, True])
def test_a_graph_is_right_and_takes_only_weights_that_are_as_merged(saved, merged):
    source = build(ByCall, merged)
    layer = saved(source, input_spec=[InputSpec([None, 4])]).to_layer()
    assert_close(output(layer), output(source))
    saved(build(ByCall, merged)).restore(layer)
    with pytest.raises(MismatchError, match="only one of the graph and the file"):
        saved(build(ByCall, not merged)).restore(layer)


@pytest.mark.parametrize("merged", [False, True])
def test_a_layer_that_merges_in_eval_is_not_traced_and_keeps_its_bits(saved, merged):
    source = build(ByMode, merged).fc
    before = values(source)
    with pytest.raises(hubdesc.EncodeError, match="merge_weights=False"):
        saved(source, input_spec=[InputSpec([None, 4])])
    assert (values(source), source.merged) == (before, merged)


class AlwaysAdding(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.lora_A, self.lora_B = self.create_parameter([4, 2]), self.create_parameter([2, 4])

    def forward(self, x):
        return super().forward(x) + x @ self.lora_A @ self.lora_B


def test_merged_weights_do_not_go_with_their_adapter_into_a_layer_without_a_flag(saved):
    source, target = build(ByCall), nn.Sequential(("other", AlwaysAdding()))
    saved(source).restore(target, rename={"fc": "other"})
    source.fc.merge()
    module = saved(source)
    for model in (target, saved(target, input_spec=[InputSpec([None, 4])]).to_layer()):
        with pytest.raises(MismatchError, match="has no flag"):
            module.restore(model, rename={"fc": "other"})
        module.restore(model, rename={"fc": "other"}, exclude="*.weight")
        assert_close(output(model), output(source))


def test_a_loaded_layer_inside_a_model_is_saved_with_its_flags(saved):
    source = build(ByCall, merged=True)
    wrapped = nn.Sequential(saved(source, input_spec=[InputSpec([None, 4])]).to_layer())
    wrapped.eval()
    module = saved(wrapped)
    for target in (nn.Sequential(build(ByCall)), wrapped):
        module.restore(target)
        assert_close(output(target), output(source))


@pytest.mark.parametrize(("no", "yes"), [(0, 1), (None, True)])
def test_a_flag_need_not_be_a_bool(saved, no, yes):
    source, target = build(ByCall, merged=True), build(ByCall)
    source.fc.merged, target.fc.merged = yes, no
    saved(source).restore(target)
    assert not target.fc.merged
    assert_close(output(target), output(source))
