import contextlib
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paddle import nn

from hubdesc.attribute_paths import igetattr, isetattr, rgetattr, rhasattr, rsetattr
from hubdesc.errors import HubDescError, UsageError


def plain():
    return SimpleNamespace(
        rows=[[1, 2], [3, SimpleNamespace(x=4)]],
        table={"a.b]": 5, "2": 6, 3: 7, -1: 8, "": 9},
        pair=(1, 2),
        grid=np.arange(4).reshape(2, 2),
        nothing=None,
    )


def network():
    model = nn.Layer()
    model.layers = nn.LayerList([nn.Linear(4, 2) for _ in range(3)])
    model.heads = nn.LayerDict({"en": nn.Linear(2, 2)})
    model.gates = nn.ParameterList([model.create_parameter([2]) for _ in range(2)])
    model.named = nn.Sequential(("first", nn.ReLU()), ("second", nn.Tanh()))
    model.numbered = nn.Sequential(nn.ReLU(), nn.Tanh())
    return model


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("rows[1][-1].x", 4),
        ("rows.1.0", 3),
        ("rows.-1[0]", 3),
        ('table["a.b]"]', 5),
        ("table['2']", 6),
        ("table.2", 6),
        ("table.3", 7),
        ("table[-1]", 8),
        ('table[""]', 9),
        ("grid[-1][0]", 2),
    ],
)
def test_get_and_set(path, expected):
    obj = plain()
    assert rhasattr(obj, path)
    assert rgetattr(obj, path) == expected
    rsetattr(obj, path, 99)
    assert rgetattr(obj, path) == 99
    assert len(obj.table) == 5


def test_paddle_containers():
    model = network()
    for path in ("layers[2].weight", "layers.2.weight", "layers[-1].weight"):
        assert rgetattr(model, path) is model.layers[2].weight
    assert rgetattr(model, 'heads["en"]') is model.heads["en"]
    assert rgetattr(model, "gates[-1]") is model.gates[1]
    assert rgetattr(model.layers, "[1].bias") is model.layers[1].bias
    with paddle.no_grad():
        rsetattr(model, "layers[2].weight[3][-1]", 7.0)
        rsetattr(model, "gates[-1]", model.gates[0])
    assert model.gates[1].tolist() == model.gates[0].tolist()
    assert model.layers[2].weight.numpy()[3, 1] == rgetattr(model, "layers[2].weight[3][1]").item() == 7


@pytest.mark.parametrize("path", ["layers[-1]", "layers.1", "named[0]", "named[-1]", "numbered[-1]"])
def test_setting_replaces_and_never_appends(path):
    model = network()
    new = nn.Sigmoid()
    rsetattr(model, path, new)
    assert rgetattr(model, path) is new
    assert [len(part) for part in (model.layers, model.named, model.numbered)] == [3, 2, 2]


@pytest.mark.parametrize("path", ["layers[3]", "numbered[2]", "numbered.2", "gates[2]", "gates[-3]"])
def test_setting_past_the_end_fails(path):
    with pytest.raises(IndexError):
        rsetattr(network(), path, nn.ReLU())


@pytest.mark.parametrize(
    ("build", "path", "step", "builtin"),
    [
        (plain, "rows[1][1].y.z", "rows[1][1].y", AttributeError),
        (plain, "rows[2].x", "rows[2]", IndexError),
        (plain, "rows[-3]", "rows[-3]", IndexError),
        (plain, "rows.2.x", "rows.2", IndexError),
        (plain, "rows.2.x", "rows.2", AttributeError),
        (plain, 'table["c"].x', 'table["c"]', KeyError),
        (plain, "table[4]", "table[4]", KeyError),
        (plain, 'rows["a"]', 'rows["a"]', KeyError),
        (plain, "nothing[0]", "nothing[0]", IndexError),
        (network, "layers[7].weight", "layers[7]", IndexError),
        (network, "gates[2]", "gates[2]", IndexError),
        (network, 'heads["fr"]', 'heads["fr"]', KeyError),
        (network, "layers[0].weight[4]", "layers[0].weight[4]", IndexError),
        (network, "layers[0].bias[0][0]", "layers[0].bias[0][0]", IndexError),
        (network, 'layers[0].bias["a"]', 'layers[0].bias["a"]', KeyError),
    ],
)
def test_a_failure_names_its_step_and_a_default_covers_it(build, path, step, builtin):
    obj = build()
    with pytest.raises(builtin) as caught:
        rgetattr(obj, path)
    assert isinstance(caught.value, HubDescError)
    assert caught.value.path == step
    assert rgetattr(obj, path, None) is None
    assert not rhasattr(obj, path)


@pytest.mark.parametrize("error", [ZeroDivisionError(), KeyError("inner"), IndexError(), TypeError()])
def test_other_exceptions_pass_through(error):
    class Faulty:
        @property
        def value(self):
            raise error

    with pytest.raises(type(error)) as caught:
        rgetattr([Faulty()], "[0].value", "default")
    assert caught.value is error


@pytest.mark.parametrize(
    "path",
    ["", ".", "a.", ".a", "a..b", "a[", "a[]", "a[b]", "a[0]b", "a.[0]", "a[1:2]", "absent.__class__", 3],
)
def test_malformed_and_dunder_paths_are_refused_despite_a_default(path):
    for call in (lambda: rgetattr(plain(), path, None), lambda: rsetattr(plain(), path, 1)):
        with pytest.raises(UsageError):
            call()


def test_what_cannot_be_set():
    with pytest.raises(UsageError, match="tuple"):
        rsetattr(plain(), "pair[0]", 1)
    with pytest.raises(AttributeError, match=r"pair\.size"):
        rsetattr(plain(), "pair.size", 1)


def test_one_name_with_its_indexes():
    obj = plain()
    isetattr(obj, "rows[0][1]", 10)
    assert igetattr(obj, "rows[0][1]") == 10
    assert igetattr(obj, "rows[5]", "default") == "default"
    with pytest.raises(UsageError, match="more than one name"):
        igetattr(obj, "rows[1][1].x")


PIECES = [
    "rows",
    "table",
    "pair",
    "grid",
    "nothing",
    "x",
    ".",
    "[",
    "]",
    "[0]",
    "[-1]",
    '["2"]',
    "1",
    "__",
    "-",
]


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=6).map("".join))
def test_any_path_gives_a_result_or_a_hubdesc_error(path):
    with contextlib.suppress(HubDescError):
        rgetattr(plain(), path)
    with contextlib.suppress(HubDescError):
        rsetattr(plain(), path, 1)


def test_an_item_of_a_named_sequential_that_uses_a_layer_twice():
    relu = nn.ReLU()
    model = nn.Sequential(("a", relu), ("b", relu), ("c", nn.Tanh()))
    rsetattr(model, "[2]", nn.Sigmoid())
    assert [type(model[index]) for index in range(len(model))] == [nn.ReLU, nn.ReLU, nn.Sigmoid]
