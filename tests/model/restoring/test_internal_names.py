import copy

import paddle
import pytest
from paddle import nn

from hubdesc import MismatchError, Report
from tests.model.models import group, randomized, state, values


@pytest.fixture
def exported(values_only):
    """A module as an export gives it: internal names, and only the tensors that are used."""

    def export(model, unused=()):
        tensors = {**model.state_dict(), **dict(model.named_buffers())}
        return values_only({t.name: t.numpy() for name, t in tensors.items() if not name.startswith(unused)})

    return export


def linears(*widths):
    return randomized(nn.Sequential(*(nn.Linear(2, width) for width in widths)))


def mixed():
    named = nn.Linear(2, 2)
    named.weight.name = "my_weights"  # as ParamAttr(name=) does, but that only once in a process
    model = group(conv=nn.Conv2D(1, 2, 1), bn=nn.BatchNorm2D(2), rnn=nn.LSTM(2, 2), many=linears(*[2] * 12))
    model.register_buffer("scale", paddle.rand([5]))
    model.register_buffer("cache", paddle.rand([7]), persistable=False)
    return randomized(group(model=model, named=named))


def cloned():
    first = nn.Linear(2, 2)
    return randomized(nn.Sequential(first, *(copy.deepcopy(first) for _ in range(11))))


@pytest.mark.parametrize("build", [mixed, cloned])
@pytest.mark.parametrize("copied", [False, True])
def test_each_kind_may_start_from_any_number(exported, build, copied):
    source, target = build(), build()
    assert exported(copy.deepcopy(source) if copied else source).restore(target, match="internal") == Report()
    assert values(target) == values(source)


@pytest.mark.parametrize(("widths", "unused"), [((2, 2, 2), "1"), ((3, 2, 2), "0"), ((2, 2, 3), "2")])
def test_an_unused_layer_is_missing_if_its_place_is_certain(exported, widths, unused):
    source, target = linears(*widths), linears(*widths)
    before = values(target)
    report = exported(source, unused).restore(target, match="internal", strict=False)
    assert report.missing == (f"{unused}.weight", f"{unused}.bias")
    assert values(target) == values(source) | {name: before[name] for name in report.missing}


def test_a_head_may_have_been_replaced_or_differ(exported):
    source, target = linears(2, 2, 9), linears(2, 2, 3)
    source[2] = nn.Linear(2, 3)
    exported(source).restore(target, match="internal")
    assert values(target) == values(source)
    source, target = linears(2, 2, 9), linears(2, 2, 3)
    assert exported(source).restore(target, match="internal", exclude="2") == Report()
    assert values(target[1]) == values(source[1])


def two_buffers():
    model = linears(2)
    for name in "ab":
        model.register_buffer(name, paddle.rand([3]))
    return model


def same_names():
    parts = {}
    for name in "ab":
        with paddle.utils.unique_name.guard():
            parts[name] = nn.Linear(2, 2)
    return group(**parts)


@pytest.mark.parametrize(
    ("source", "unused", "target", "reason"),
    [
        (lambda: linears(2, 2, 2), "0", lambda: linears(2, 2, 2), "linear: .* line up in 2 ways"),
        (lambda: linears(2, 2, 3), (), lambda: linears(3, 2, 2), "linear: .* another order"),
        (lambda: linears(2, 2, 2, 2), "1", lambda: linears(2, 2, 2), "linear: .* are numbered"),
        (cloned, "3", cloned, "11 deep copies in the module, and 12"),
        (two_buffers, (), two_buffers, "only the shape tells buffers apart, and a, b"),
        (lambda: linears(2, 2), (), same_names, "a.weight and b.weight are both linear_0.w_0"),
    ],
)
def test_an_uncertain_pairing_is_refused_even_without_strict(exported, source, unused, target, reason):
    module, model = exported(source(), unused), target()
    before = state(model)
    with pytest.raises(MismatchError, match=f"(?s)not certain.*{reason}"):
        module.restore(model, match="internal", strict=False)
    assert state(model) == before


def test_rename_settles_a_doubt(exported):
    source, target = two_buffers(), two_buffers()
    exported(source).restore(target, match="internal", rename={source.a.name: "a"})
    assert values(target) == values(source)


def test_a_module_without_internal_names_is_refused(saved):
    with pytest.raises(MismatchError, match="no internal names"):
        saved(linears(2)).restore(linears(2), match="internal", strict=False)
